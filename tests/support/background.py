"""Start the real command without waiting for it, any number at once, each a fork of one process that has imported it.

Run as a module, this is that process. A command's output comes through pipes, so a limit on the size of its files does
not silence it.
"""

import atexit
import functools
import gc
import json
import os
import pkgutil
import resource
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from datetime import datetime
from importlib import import_module
from pathlib import Path
from threading import Thread

from tests.support.command import environment
from tests.support.fleet_forks import Outcome
from tests.support.needs import ROOT

_LONGEST_ORDER = 1 << 16
_LONGEST_LIFE = 300


class Clock:
    """A wall clock that a test can step under running commands. The machine's own clock is never touched."""

    def __init__(self, file):
        self.file, self.ahead = file, 0
        self.step(0)

    def step(self, seconds):
        self.ahead += seconds
        draft = self.file.with_suffix(".draft")
        draft.write_text(str(self.ahead))
        draft.replace(self.file)

    def step_to_just_before(self, moment):
        """So that the moment then comes by itself, as it would have without a step."""
        self.step(moment.timestamp() - 0.5 - time.time() - self.ahead)


class Background:
    """A running command, with as much of Popen's interface as the tests need. Its output goes to two files.

    `waits` replaces constants of the product by name, for the waits that it makes by design. With `disk_full` it can
    write no file. With `log_blocked` its standard error is a full pipe, until `read_log`.
    """

    def __init__(self, arguments, name, *, clock, env=None, waits=None, disk_full=False, log_blocked=False):
        self.output, self.log, self.returncode = name.with_suffix(".out"), name.with_suffix(".log"), None
        (output, output_end), (log, log_end) = os.pipe(), os.pipe()
        filler = _fill(log_end) if log_blocked else 0
        self._copiers = [_copier(output, self.output), _copier(log, self.log, skip=filler)]
        order = [list(map(str, arguments)), env or {}, str(clock.file), waits or {}, disk_full]
        self.pid = _ask(order, [output_end, log_end])
        os.close(output_end)
        os.close(log_end)
        self._copiers[0].start()
        if not log_blocked:
            self.read_log()

    def read_log(self):
        if self._copiers[1].ident is None:
            self._copiers[1].start()

    def poll(self):
        if self.returncode is None and (code := _ask(self.pid)) is not None:
            self.returncode = code
            self.read_log()
            for copier in self._copiers:
                copier.join(5)
        return self.returncode

    def wait(self, seconds=60):
        deadline = time.monotonic() + seconds
        while self.poll() is None:
            assert time.monotonic() < deadline, f"the command is still running\n{self.log.read_text()}"
            time.sleep(0.02)
        return self.returncode

    def outcome(self):
        """Wait for its end."""
        done = Outcome(self.wait(), self.output.read_text(), self.log.read_text())
        assert "Traceback" not in done.stderr, done.stderr
        return done

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def freeze(self):
        self.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.send_signal(signal.SIGCONT)

    def fill_disk(self):
        _limit_files(self.pid, 0)

    def free_disk(self):
        _limit_files(self.pid, None)


def _limit_files(pid, size):
    most = resource.prlimit(pid, resource.RLIMIT_FSIZE)[1]
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (most if size is None else size, most))


def _fill(pipe):
    """Returns how many bytes that took."""
    count = 0
    os.set_blocking(pipe, False)
    with suppress(BlockingIOError):
        while True:
            count += os.write(pipe, b" " * 4096)
    os.set_blocking(pipe, True)
    return count


def _copier(pipe, file, skip=0):
    sink = file.open("wb", buffering=0)

    def copy():
        with os.fdopen(pipe, "rb") as source, sink:
            source.read(skip)
            while chunk := source.read1():
                sink.write(chunk)

    return Thread(target=copy, daemon=True)


@functools.cache
def _server():
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    env = environment({"OPENBLAS_NUM_THREADS": "1", "PYDANTIC_DISABLE_PLUGINS": "__all__"})
    with theirs:
        process = subprocess.Popen([sys.executable, "-m", __name__], stdin=theirs, cwd=ROOT, env=env)
    atexit.register(process.wait)
    atexit.register(ours.close)
    return ours


def _ask(question, descriptors=()):
    """An order is answered with the new command's pid, and a pid with its exit code or None."""
    socket.send_fds(_server(), [json.dumps(question).encode()], descriptors)
    return json.loads(_server().recv(100))


def _warm_up():
    from reconciler.model.documents import envelope, settings

    for package in map(import_module, ("reconciler.cli", "reconciler.engine", "reconciler.state")):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            import_module(module.name)
    import_module("reconciler.drivers.redfish.driver")
    # Validators are built at first use, which would otherwise be in every command.
    for model in vars(envelope).values():
        if isinstance(model, type) and issubclass(model, settings.Strict):
            model.model_rebuild()
    gc.freeze()


def _serve():
    """Returns only in a fork, with its order."""
    tests = socket.socket(fileno=0)
    while True:
        message, descriptors, *_ = socket.recv_fds(tests, _LONGEST_ORDER, 2)
        if not message:
            sys.exit()
        if not descriptors:
            ended, status = os.waitpid(json.loads(message), os.WNOHANG)
            answer = os.waitstatus_to_exitcode(status) if ended else None
        elif not (answer := os.fork()):
            tests.detach()
            for number, descriptor in enumerate([os.open(os.devnull, os.O_RDONLY), *descriptors]):
                os.dup2(descriptor, number)
                os.close(descriptor)
            return json.loads(message)
        for descriptor in descriptors:
            os.close(descriptor)
        tests.send(json.dumps(answer).encode())


def _follow_clock(file):
    from reconciler.engine import control

    real_time = time.time

    class Stepped(datetime):
        @classmethod
        def now(cls, tz=None):
            return datetime.fromtimestamp(time.time(), tz)

    time.time, control.datetime = lambda: real_time() + float(file.read_text()), Stepped


def _replace_constant(name, value):
    modules = [module for key, module in sys.modules.items() if key.startswith("reconciler.") and name in vars(module)]
    assert modules, f"the product has no constant named {name}"
    for module in modules:
        setattr(module, name, value)


def _run(arguments, env, clock_file, waits, disk_full):
    from reconciler.cli.main import main

    signal.alarm(_LONGEST_LIFE)
    os.environ.update(env)
    _follow_clock(Path(clock_file))
    for name, value in waits.items():
        _replace_constant(name, value)
    if disk_full:
        _limit_files(0, 0)
    sys.argv = ["reconciler", *arguments]
    main()


if __name__ == "__main__":
    _warm_up()
    _run(*_serve())
