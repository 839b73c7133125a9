"""Run the agent in a child process on this machine."""

import asyncio
import os
import signal
import sys
from contextlib import suppress
from subprocess import PIPE, STDOUT, Popen

from reconciler.drivers.nvml import problems
from reconciler.drivers.nvml.agent_session import Process, command

_EXIT_SECONDS = 0.5


async def launch(sudo: bool) -> Process:
    arguments = command(sys.executable, sudo)
    try:
        child = _Child(arguments)
    except FileNotFoundError:
        raise problems.from_agent_exit(f"{arguments[0]} not found", None) from None
    except OSError as error:
        raise problems.NvmlFailure(f"the process that calls NVML could not start: {error.strerror}") from None
    connecting = asyncio.create_task(child.connect())
    try:
        await asyncio.shield(connecting)
    except asyncio.CancelledError:
        await connecting
        await child.stop()
        raise
    return child


class _Child:
    """Not asyncio's subprocess, which keeps a thread and pipes for as long as a child is stuck in the kernel."""

    def __init__(self, arguments: list[str]) -> None:
        # In a session of its own, Ctrl-C cannot come between a write and its read back.
        self._child = Popen(arguments, stdin=PIPE, stdout=PIPE, stderr=STDOUT, bufsize=0, start_new_session=True)
        self._reader = asyncio.StreamReader()

    async def connect(self) -> None:
        loop = asyncio.get_running_loop()
        self._input, _ = await loop.connect_write_pipe(asyncio.Protocol, self._child.stdin)
        protocol = asyncio.StreamReaderProtocol(self._reader)
        self._output, _ = await loop.connect_read_pipe(lambda: protocol, self._child.stdout)

    def send(self, data: bytes) -> None:
        if not self._input.is_closing():
            self._input.write(data)

    async def receive(self) -> bytes:
        return await self._reader.read(65_536)

    async def stop(self) -> int | None:
        # The end of its input is what stops an agent that sudo has put beyond this user's signals.
        self._input.close()
        self._output.close()
        if not await self._exits():
            with suppress(OSError):
                os.killpg(self._child.pid, signal.SIGKILL)
            await self._exits()
        return self._child.returncode

    async def _exits(self) -> bool:
        pause = 0.001
        while self._child.poll() is None:
            if pause > _EXIT_SECONDS / 2:
                return False
            await asyncio.sleep(pause)
            pause *= 2
        return True
