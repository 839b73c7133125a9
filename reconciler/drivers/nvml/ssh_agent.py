"""Run the agent over SSH, on one connection a host that is kept between calls."""

import asyncio
import shlex
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import asyncssh

from reconciler.drivers.nvml.agent_session import Process, command
from reconciler.drivers.nvml.problems import NvmlFailure
from reconciler.drivers.nvml.settings import NvmlSettings
from reconciler.drivers.nvml.ssh_login import log_in
from reconciler.drivers.nvml.ssh_route import SshRoute
from reconciler.model.units import format_duration

_IDLE_SECONDS = 900
_EXIT_SECONDS = 0.5
_IDLE_CONNECTION_WAIT_IN_A_CUT = 1.0
_LOST = "the SSH connection was lost"


class SshConnection:
    """A connection to one host, for one call at a time. A call that overlaps another logs in for itself."""

    def __init__(self, route: SshRoute) -> None:
        self._route = route
        self._connection: asyncssh.SSHClientConnection | None = None
        self.idle_since: float | None = None

    @property
    def connected(self) -> bool:
        return self._connection is not None and not self._connection.is_closed()

    async def launch(self, settings: NvmlSettings, deadline: float, *, cut: bool) -> Process:
        if not settings.python or settings.python.startswith("-") or not settings.python.isprintable():
            raise NvmlFailure("the driver's `python` is not valid: expected a program's name or path")
        # Quoting keeps the shell from expanding `~`, but a command starts in the home folder.
        python = "." + settings.python[1:] if settings.python.startswith("~/") else settings.python
        line = shlex.join(command(python, settings.sudo))
        kept, self.idle_since = self.idle_since is not None, None
        try:
            async with asyncio.timeout_at(deadline):
                if kept and self.connected:
                    # A node that has rebooted leaves a connection that looks open and never answers.
                    seconds = min(settings.timeout / 3, _IDLE_CONNECTION_WAIT_IN_A_CUT if cut else settings.timeout)
                    with suppress(asyncssh.Error, OSError):
                        return await asyncio.wait_for(self._run(line), seconds)
                    self.close()
                if not self.connected:
                    self._connection = await log_in(self._route)
                return await self._run(line)
        except asyncio.CancelledError:
            self.close()  # Or a command that was just starting would keep one of its few sessions for good.
            raise
        except TimeoutError:
            self.close()
            raise NvmlFailure(f"SSH did not answer within the {format_duration(settings.timeout)} timeout") from None
        except (asyncssh.Error, OSError):
            refused = "the SSH server refused to run a command: check its MaxSessions and the key's restrictions"
            raise NvmlFailure(refused if self.connected else _LOST) from None

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    async def _run(self, line: str) -> Process:
        if not self._connection:
            raise NvmlFailure(_LOST)
        return _Command(await self._connection.create_process(line, stderr=asyncssh.STDOUT, encoding=None))


class SshConnections:
    """Keeps up to `max_idle` idle connections, the oldest first.

    When it is full the newest is closed. Passes visit the hosts in a cycle, so dropping the oldest would
    always drop the one needed next.
    """

    def __init__(self, max_idle: int) -> None:
        self._max_idle = max_idle
        self._idle: dict[SshRoute, SshConnection] = {}
        self._open = True

    @contextmanager
    def borrow(self, route: SshRoute) -> Iterator[SshConnection]:
        connection = self._idle.pop(route, None) or SshConnection(route)
        try:
            yield connection
        finally:
            connection.idle_since = time.monotonic()
            self._drop_idle(connection.idle_since - _IDLE_SECONDS)
            if self._open and connection.connected and route not in self._idle and len(self._idle) < self._max_idle:
                self._idle[route] = connection
            else:
                connection.close()

    async def close(self) -> None:
        self._open = False
        self._drop_idle(time.monotonic())
        # asyncssh closes its sockets in the loop's next turns.
        await asyncio.sleep(0.01)

    def _drop_idle(self, before: float) -> None:
        while self._idle:
            route, connection = next(iter(self._idle.items()))
            if (connection.idle_since or 0) > before:
                return
            del self._idle[route]
            connection.close()


class _Command:
    def __init__(self, process: asyncssh.SSHClientProcess[bytes]) -> None:
        self._process = process

    def send(self, data: bytes) -> None:
        # If it has ended, what it printed says why.
        with suppress(asyncssh.Error, OSError):
            self._process.stdin.write(data)

    async def receive(self) -> bytes:
        try:
            return await self._process.stdout.read(65_536)
        except (asyncssh.Error, OSError):
            raise NvmlFailure(_LOST) from None

    async def stop(self) -> int | None:
        try:
            with suppress(asyncssh.Error, OSError):
                self._process.stdin.write_eof()
                await asyncio.wait_for(self._process.wait_closed(), _EXIT_SECONDS)
        finally:
            self._process.close()
        return self._process.returncode
