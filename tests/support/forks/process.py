"""One run of the real command in a child of the fork server, which a test can watch, freeze, starve or kill."""

import atexit
import functools
import json
import os
import resource
import select
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tests.support.command import environment
from tests.support.forks.messages import SECONDS_AHEAD, channel, receive, send
from tests.support.needs import ROOT

QUICK_RETRIES = {"_BACKOFF": (0.001,) * 3, "_BUSY_PAUSE": 0.001, "_REREAD_PAUSE": 0.001}
"""For `waits`: next to no pause before a request to a BMC is tried again."""


class Outcome(NamedTuple):
    code: int
    stdout: str
    stderr: str

    @property
    def report(self):
        assert self.stdout.startswith("{"), self
        return json.loads(self.stdout)

    def said(self, severity=None):
        """The codes of the diagnostics."""
        return {found["code"] for found in self.report["diagnostics"] if severity in (None, found["severity"])}


class Clock:
    """The wall clock of the commands that are given it, also while they run. The machine's own is left alone.

    It is the engine's clock. With `everywhere` it is `time.time` too, which the state and the drivers use.
    """

    def __init__(self, ahead=0, *, everywhere=False):
        self.descriptor, self.everywhere = os.memfd_create("clock"), everywhere
        self.set(ahead)

    def set(self, seconds_ahead):
        self.ahead = seconds_ahead
        os.pwrite(self.descriptor, SECONDS_AHEAD.pack(seconds_ahead), 0)

    def step(self, seconds):
        self.set(self.ahead + seconds)

    def step_to_just_before(self, moment):
        """So that the moment then comes by itself, as it would have without a step."""
        self.set(moment.timestamp() - 0.5 - time.time())

    def close(self):
        os.close(self.descriptor)


class _Server:
    def __init__(self):
        self._channel, theirs = channel()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-m", "tests.support.forks.server", str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                cwd=ROOT,
                env=environment({"OPENBLAS_NUM_THREADS": "1", "PYDANTIC_DISABLE_PLUGINS": "__all__"}),
            )
        self._turn = threading.Lock()
        self.idle_children = []
        atexit.register(self._close)

    def fork(self):
        ours, theirs = channel()
        with theirs:
            return self._ask({"fork": True}, [theirs.fileno()])["pid"], ours

    def exit_code(self, pid):
        return self._ask({"pid": pid})["exit"]

    def _close(self):
        for end in (self._channel, *(end for _, end in self.idle_children)):
            end.close()
        self._process.wait()

    def _ask(self, request, descriptors=()):
        with self._turn:
            send(self._channel, request, descriptors)
            answer, _ = receive(self._channel)
        assert answer, "the fork server has failed; see its standard error"
        return answer


_server = functools.cache(_Server)


class Process:
    """It has a pid from the start, and begins at `begin`. Nothing about it changes but in `poll`.

    With a `name` it signs its requests to BMCs, and fills `stored_at`. With `reuse` it may run in a child that an
    earlier command has left with no thread and no lock. That saves the page faults after a fork, which cost more than
    the command.
    """

    def __init__(self, name=None, *, reuse=False):
        self.name, self._reuse, idle = name, reuse, _server().idle_children
        self.pid, self._channel = idle.pop() if reuse and idle else _server().fork()
        self.outcome = None
        self.stored_at = {}
        """By kind of message, when it first stored one in the inbox, on the monotonic clock."""
        self._output, self._copies, self._open_pipes, self._blocked_log = {}, {}, [], None
        self._lock = threading.Lock()

    def begin(
        self, arguments, clock, *, env=None, copy_to=(), log_blocked=False, full_exit=False,
        waits=None, time_scale=1, die_at_commit=None, freeze_at_commit=None,
    ):  # fmt: skip
        """
        env: its whole environment. By default, this process's without the product's own variables.
        copy_to: two files, which get its standard output and error as they are collected.
        log_blocked: its standard error is a full pipe, until `read_log`.
        full_exit: it ends as Python does, waiting for its threads. That is slower.
        waits: replaces constants of the product by name, for the waits that it makes by design.
        time_scale: every wait of the engine lasts this many times as long as it should.
        die_at_commit, freeze_at_commit: count from 0 the instants just before and just after each commit.
        """
        # Pipes, since a limit on the size of files would apply to the output too.
        (stdout, their_stdout), (stderr, their_stderr) = os.pipe(), os.pipe()
        self._output = {stdout: bytearray(), stderr: bytearray()}
        self._copies = {pipe: file.open("wb", buffering=0) for pipe, file in zip(self._output, copy_to, strict=False)}
        self._open_pipes = [stdout] if log_blocked else [stdout, stderr]
        self._blocked_log = (stderr, _fill(their_stderr)) if log_blocked else None
        order = {
            "name": self.name,
            "arguments": list(map(str, arguments)),
            "env": environment() if env is None else env,
            "clock_everywhere": clock.everywhere,
            "full_exit": full_exit,
            "waits": waits or {},
            "time_scale": time_scale,
            "die_at_commit": die_at_commit,
            "freeze_at_commit": freeze_at_commit,
            "reuse": self._reuse,
        }
        send(self._channel, order, [their_stdout, their_stderr, clock.descriptor])
        os.close(their_stdout)
        os.close(their_stderr)

    @property
    def stderr(self):
        """As far as `poll` has collected it."""
        return list(self._output.values())[1].decode(errors="replace")

    @property
    def is_frozen(self):
        return not self.outcome and Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()[0] == "T"

    def signal(self, number):
        with self._lock:
            if not self.outcome:
                self._reuse = False
                os.kill(self.pid, number)

    def freeze(self):
        """It sends itself SIGSTOP a moment later."""
        self.signal(signal.SIGUSR1)

    def limit_file_size(self, size):
        """As on a disk that is full. None lifts the limit."""
        hard = resource.getrlimit(resource.RLIMIT_FSIZE)[1]
        with self._lock, suppress(ProcessLookupError):
            if not self.outcome:
                self._reuse = False
                resource.prlimit(self.pid, resource.RLIMIT_FSIZE, (hard if size is None else size, hard))

    def read_log(self):
        with self._lock:
            if self._blocked_log:
                (pipe, filler), self._blocked_log = self._blocked_log, None
                assert len(os.read(pipe, filler)) == filler
                self._open_pipes.append(pipe)

    def poll(self, seconds=0):
        """Collect its output for that long. Returns its outcome as soon as it has one, else None."""
        deadline = time.monotonic() + seconds
        while not self.outcome and (ready := self._ready(deadline - time.monotonic(), self._channel.fileno())):
            self._read_pipes(ready)
            if self._channel.fileno() in ready:
                self._take_message()
        return self.outcome

    def wait(self):
        while not self.poll(0.1):
            pass
        return self.outcome

    def _ready(self, seconds, *others):
        polling = select.poll()
        for descriptor in (*self._open_pipes, *others):
            polling.register(descriptor, select.POLLIN)
        return {descriptor for descriptor, _ in polling.poll(max(seconds, 0) * 1000)}

    def _read_pipes(self, ready):
        for pipe in ready.intersection(self._open_pipes):
            self._output[pipe] += (data := os.read(pipe, 1 << 16))
            if pipe in self._copies:
                self._copies[pipe].write(data)
            if not data:
                self._open_pipes.remove(pipe)

    def _take_message(self):
        message, _ = receive(self._channel)
        if message and "stored" in message:
            self.stored_at.setdefault(message["stored"], message["at"])
            return
        self.read_log()
        while ready := self._ready(0):
            self._read_pipes(ready)
        for pipe in self._output:
            os.close(pipe)
        for file in self._copies.values():
            file.close()
        with self._lock:
            if message and self._reuse:
                _server().idle_children.append((self.pid, self._channel))
                code = message["exit"]
            else:
                if message:
                    os.kill(self.pid, signal.SIGKILL)
                self._channel.close()
                code = _server().exit_code(self.pid)
                code = message["exit"] if message else code
            self.outcome = Outcome(code, *(text.decode(errors="replace") for text in self._output.values()))


def _fill(pipe):
    """Returns how many bytes that took."""
    count = 0
    os.set_blocking(pipe, False)
    with suppress(BlockingIOError):
        while True:
            count += os.write(pipe, b" " * 4096)
    os.set_blocking(pipe, True)
    return count
