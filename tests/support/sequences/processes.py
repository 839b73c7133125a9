"""Start the real command in forked processes, several at once, and freeze, thaw or kill them."""

import atexit
import functools
import json
import os
import resource
import select
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import NamedTuple

from tests.support.command import environment
from tests.support.needs import ROOT
from tests.support.sequences import child
from tests.support.sequences.child import SECONDS_AHEAD, receive, send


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
    """The wall clock of the commands that are given it, also while they run. The machine's own is left alone."""

    def __init__(self, ahead=0):
        self.descriptor = os.memfd_create("clock")
        self.set(ahead)

    def set(self, seconds_ahead):
        os.pwrite(self.descriptor, SECONDS_AHEAD.pack(seconds_ahead), 0)

    def close(self):
        os.close(self.descriptor)


def _channel():
    return socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)


class Parent:
    """The process that has imported the command, so that a run costs milliseconds."""

    def __init__(self, time_scale):
        self._channel, theirs = _channel()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-m", child.__name__, str(theirs.fileno()), str(time_scale)],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                cwd=ROOT,
                env=environment({"OPENBLAS_NUM_THREADS": "1"}),
            )
        self._turn = threading.Lock()
        self.idle_children = []

    def fork(self):
        ours, theirs = _channel()
        with theirs:
            return self._ask({"fork": True}, [theirs.fileno()])["pid"], ours

    def exit_code(self, pid):
        return self._ask({"pid": pid})["exit"]

    def close(self):
        for channel in (self._channel, *(channel for _, channel in self.idle_children)):
            channel.close()
        self._process.wait()

    def _ask(self, request, descriptors=()):
        with self._turn:
            send(self._channel, request, descriptors)
            answer, _ = receive(self._channel)
        assert answer, "the process that forks the commands has failed; see its standard error"
        return answer


@functools.cache
def parent(time_scale=1):
    """In its children, every wait of the engine lasts `time_scale` times as long as it should."""
    atexit.register((started := Parent(time_scale)).close)
    return started


class Process:
    """One run of the command. It has a pid from the start, and begins at `begin`.

    With `reuse` it may run in a child that an earlier command has left with no thread and no lock. That saves the
    page faults after a fork, which cost more than the command.
    """

    def __init__(self, forker, name="command", *, reuse=False):
        self._parent, self.name, self._reuse = forker, name, reuse
        self.pid, self._channel = forker.idle_children.pop() if reuse and forker.idle_children else forker.fork()
        self.outcome = None
        self.stored_at = {}
        """By kind of message, when it first stored one in the inbox, on the monotonic clock."""
        self._output, self._open_pipes = {}, []
        self._reaping = threading.Lock()

    def begin(self, arguments, clock, *, env=None, die_at_commit=None, freeze_at_commit=None):
        """The last two count from 0 the instants just before and just after each commit."""
        # Pipes, since a limit on the size of files would apply to the output too.
        (stdout, their_stdout), (stderr, their_stderr) = os.pipe(), os.pipe()
        self._output, self._open_pipes = {stdout: bytearray(), stderr: bytearray()}, [stdout, stderr]
        order = {
            "name": self.name,
            "arguments": list(map(str, arguments)),
            "env": env or {},
            "die_at_commit": die_at_commit,
            "freeze_at_commit": freeze_at_commit,
            "reuse": self._reuse and not env,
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
        with self._reaping:
            if not self.outcome:
                self._reuse = False
                os.kill(self.pid, number)

    def freeze(self):
        """It sends itself SIGSTOP a moment later."""
        self.signal(signal.SIGUSR1)

    def limit_file_size(self, size):
        """None lifts the limit."""
        if not self.outcome:
            self._reuse = False
            hard = resource.getrlimit(resource.RLIMIT_FSIZE)[1]
            try:
                resource.prlimit(self.pid, resource.RLIMIT_FSIZE, (hard if size is None else size, hard))
            except ProcessLookupError:
                self.wait()

    def poll(self, seconds=0):
        """Collect its output for that long. Returns its outcome as soon as it has one, else None."""
        deadline = time.monotonic() + seconds
        while not self.outcome and (ready := self._ready(deadline - time.monotonic(), self._channel.fileno())):
            self._read_pipes(ready)
            if self._channel.fileno() in ready:
                self._take_message()
        return self.outcome

    def wait(self):
        while not self.poll(60):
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
            if not data:
                self._open_pipes.remove(pipe)

    def _take_message(self):
        message, _ = receive(self._channel)
        if message and "stored" in message:
            self.stored_at.setdefault(message["stored"], message["at"])
            return
        while ready := self._ready(0):
            self._read_pipes(ready)
        for pipe in self._output:
            os.close(pipe)
        with self._reaping:
            if message and self._reuse:
                self._parent.idle_children.append((self.pid, self._channel))
                code = message["exit"]
            else:
                if message:
                    os.kill(self.pid, signal.SIGKILL)
                self._channel.close()
                code = self._parent.exit_code(self.pid)
                code = message["exit"] if message else code
            self.outcome = Outcome(code, *(text.decode(errors="replace") for text in self._output.values()))
