"""The far side of fleet_processes.py: a process that has imported the command, and the children that run it.

A child is fitted with a clock that the test sets, with ways to die or freeze at a chosen instant, and with a header
that tells the simulated BMCs who sent each request.
"""

import asyncio
import fcntl
import gc
import itertools
import json
import mmap
import os
import signal
import socket
import struct
import sys
import tempfile
import threading
import time
import traceback
from contextlib import redirect_stdout
from datetime import datetime, timedelta
from importlib import import_module
from pathlib import Path

from tests.support.command import BASE, write_config

SENDER_HEADER = "X-Sender"
"""The command's name, when it sent the request by the monotonic clock, and 1 if it held the lock then, else 0."""
SECONDS_AHEAD = struct.Struct("d")
MOST_COMMANDS_OF_A_CHILD = 100
# These bound how long an exit may take, or tell a clock's jump from a delay. Shorter, a busy machine would trip them.
WAITS_LEFT_AS_THEY_ARE = ("SECONDS_OF_A_JUMP", "SECONDS_FOR_THE_LAST_COMMIT", "SECONDS_FOR_THE_LAST_LINES")


def send(channel, message, descriptors=()):
    socket.send_fds(channel, [json.dumps(message).encode()], descriptors)


def receive(channel):
    """A message and the file descriptors that came with it. The message is None once the other end has gone."""
    try:
        data, descriptors, _, _ = socket.recv_fds(channel, 1 << 16, 3)
    except ConnectionResetError:
        return None, []
    return json.loads(data) if data else None, descriptors


def _command(arguments):
    from reconciler.cli.main import main

    sys.argv = ["reconciler", *arguments]
    try:
        main()
    except SystemExit as leaving:
        return leaving.code


def _warm_up():
    """Import everything and build every validator, and shorten the pauses between a BMC's retries."""
    from reconciler.drivers.redfish.http import client
    from reconciler.drivers.redfish.write import chip, sending

    import_module("reconciler.drivers.redfish.driver")
    client._BACKOFF, sending._BUSY_PAUSE, chip._SECOND_LOOK_PAUSE = (0.001,) * 3, 0.001, 0.001
    node = {"names": "n", "model": "box", "parents": "rack", "driver": "sim"}
    specs = {
        "Site/site": {"settle": 0},
        "Topology/hall": {"elements": [{"name": "rack", "limit": 6000}], "nodes": [node]},
        "ResourceGroup/job": {"members": "n", "policyBundle": "flex"},
        "LoadTarget/cut": {"element": "rack", "limit": 5000},
    }
    with tempfile.TemporaryDirectory() as folder, (Path(folder) / ".out").open("w") as out, redirect_stdout(out):
        for priority, arguments in enumerate([["apply", "-y"], ["apply", "-y", "-o", "json"], ["plan"], ["status"]]):
            specs["ResourceGroup/job"]["priority"] = priority
            assert _command([*arguments, str(write_config(Path(folder), BASE | specs))]) == 0


def _shorten_waits(time_scale):
    """All by one factor, since they depend on each other: a holder must doubt its ledger before others may lower."""
    for name in (
        "reconciler.cli.commands.watch",
        "reconciler.cli.commands.limit",
        "reconciler.engine.watch.reporting.listener",
        "watchfiles",
    ):
        import_module(name)
    for module in [module for name, module in sys.modules.items() if name.startswith("reconciler.engine.")]:
        for name, value in list(vars(module).items()):
            is_wait = name == "TICK" or ("SECONDS_" in name and isinstance(value, int | float))
            if is_wait and name not in WAITS_LEFT_AS_THEY_ARE:
                setattr(module, name, value * time_scale)


class Child:
    """Runs the commands that come over its channel, one after another."""

    def __init__(self, channel):
        self._channel, self._order, self._clock = channel, {}, None
        self._commit_instants = itertools.count()
        self._locked_descriptors = set()
        self._thawed = threading.Event()
        self._fit_clock()
        self._fit_commits()
        self._fit_requests()
        self._fit_inbox()
        signal.signal(signal.SIGUSR1, self._freeze_soon)

    def serve(self):
        """Returns the exit code of the last command."""
        count = 0
        while True:
            count += 1
            self._order, descriptors = receive(self._channel)
            if not self._order:
                return 0
            code = self._run(*descriptors)
            if not self._order["reuse"] or count == MOST_COMMANDS_OF_A_CHILD or not self._nothing_is_left_running():
                return code
            gc.enable()
            send(self._channel, {"exit": code})

    def _run(self, stdout, stderr, clock):
        self._clock, self._commit_instants = mmap.mmap(clock, SECONDS_AHEAD.size), itertools.count()
        os.close(clock)
        for number, descriptor in enumerate([os.open(os.devnull, os.O_RDONLY), stdout, stderr]):
            os.dup2(descriptor, number)
            os.close(descriptor)
        os.environ.update(self._order["env"])
        signal.alarm(100)
        code = _command(self._order["arguments"])
        signal.alarm(0)
        return code

    def _nothing_is_left_running(self):
        for thread in set(threading.enumerate()) - {threading.current_thread()}:
            thread.join(0.05)
        return threading.active_count() == 1 and not self._locked_descriptors

    def _fit_clock(self):
        from reconciler.engine import control

        child = self

        class Stepped(datetime):
            @classmethod
            def now(cls, tz=None):
                return datetime.now(tz) + timedelta(seconds=SECONDS_AHEAD.unpack(child._clock)[0])

        control.datetime = Stepped

    def _fit_commits(self):
        from reconciler.state.sqlite.database import SqliteDatabase

        commit = SqliteDatabase._commit

        def commit_between_instants(*given):
            self._at_commit_instant()
            commit(*given)
            self._at_commit_instant()

        SqliteDatabase._commit = commit_between_instants

    def _at_commit_instant(self):
        instant = next(self._commit_instants)
        if instant == self._order["die_at_commit"]:
            os.kill(os.getpid(), signal.SIGKILL)
        if instant == self._order["freeze_at_commit"]:
            self._thawed.clear()
            signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
            self._thawed.wait()

    def _freeze_soon(self, *_):
        """Between two steps of the event loop. No program can guard the instant from its last check to its send."""

        def freeze():
            os.kill(os.getpid(), signal.SIGSTOP)
            self._thawed.set()

        try:
            asyncio.get_running_loop().call_soon_threadsafe(freeze)
        except RuntimeError:
            freeze()

    def _fit_requests(self):
        from reconciler.drivers.redfish.http.connection import Connection

        flock, exchange = fcntl.flock, Connection._exchange

        def noted_flock(descriptor, operation):
            flock(descriptor, operation)
            (self._locked_descriptors.discard if operation == fcntl.LOCK_UN else self._locked_descriptors.add)(
                descriptor
            )

        def signed_exchange(connection, request, *rest):
            sender = f"{self._order['name']} {time.monotonic()} {int(bool(self._locked_descriptors))}"
            return exchange(
                connection, request.replace(b"\r\n", f"\r\n{SENDER_HEADER}: {sender}\r\n".encode(), 1), *rest
            )

        fcntl.flock, Connection._exchange = noted_flock, signed_exchange

    def _fit_inbox(self):
        from reconciler.state.sqlite.inbox import InboxFiles

        add = InboxFiles.add

        def reported_add(files, item_id, content):
            add(files, item_id, content)
            send(self._channel, {"stored": json.loads(content)["kind"], "at": time.monotonic()})

        InboxFiles.add = reported_add


def _serve(channel, time_scale):
    """Fork a child for each channel that comes in, and collect the exit code of each pid that comes in."""
    _warm_up()
    if time_scale != 1:
        _shorten_waits(time_scale)
    gc.freeze()
    while True:
        request, descriptors = receive(channel)
        if not request:
            return
        if descriptors:
            send(channel, {"pid": _fork(channel, *descriptors)})
        else:
            send(channel, {"exit": os.waitstatus_to_exitcode(os.waitpid(request["pid"], 0)[1])})


def _fork(own_channel, descriptor):
    if pid := os.fork():
        os.close(descriptor)
        return pid
    code = 70
    try:
        own_channel.close()
        os.set_inheritable(descriptor, False)
        # It stays open until the exit, which is how the test learns of that.
        child = Child(socket.socket(fileno=descriptor))
        code = child.serve()
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(code)


if __name__ == "__main__":
    _serve(socket.socket(fileno=int(sys.argv[1])), float(sys.argv[2]))
