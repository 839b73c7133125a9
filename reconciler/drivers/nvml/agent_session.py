"""Send requests to one running agent (the script in agent.py), whether it is local or behind SSH."""

import asyncio
import json
from functools import cache
from importlib.resources import files
from typing import Any, Protocol

from reconciler.drivers.nvml import problems
from reconciler.drivers.nvml.agent import MARK
from reconciler.drivers.nvml.problems import NvmlFailure
from reconciler.model.units import format_duration

# `-c` puts the current folder on the path, and a config repository must not be able to supply a module.
_BOOTSTRAP = "import sys;sys.path[:]=filter(None,sys.path);i=sys.stdin.buffer;exec(i.read(int(i.readline())))"
_KEPT_BYTES = 4096


class Process(Protocol):
    """A command whose standard output and error are read as one stream."""

    def send(self, data: bytes) -> None: ...

    async def receive(self) -> bytes:
        """Some output; none once it has ended. Raises NvmlFailure if the connection to it is lost."""

    async def stop(self) -> int | None:
        """End it without waiting long, and give its exit status if that is known. May be called again."""


def command(python: str, sudo: bool) -> list[str]:
    """The same for every node and call: all that varies goes through standard input."""
    return [*(["sudo", "-n"] if sudo else []), python, "-c", _BOOTSTRAP]


@cache
def _script() -> bytes:
    source = files("reconciler.drivers.nvml").joinpath("agent.py").read_bytes()
    return b"%d\n%s" % (len(source), source)


class AgentSession:
    """Calls are made one at a time, and all end by `deadline`, which is on the event loop's clock."""

    def __init__(self, process: Process, deadline: float, timeout: float) -> None:
        self._process = process
        self._deadline = deadline
        self._timeout = timeout
        self._unread = b""
        self._other_output = b""
        self.usable = True
        process.send(_script())

    @property
    def seconds_left(self) -> float:
        return self._deadline - asyncio.get_running_loop().time()

    async def call(self, name: str, *arguments: object) -> Any:
        """Run a method of the agent's `Calls`."""
        if not self.usable or self.seconds_left <= 0:
            raise self._hung()
        self.usable = False
        try:
            async with asyncio.timeout_at(self._deadline):
                self._process.send(json.dumps([name, *arguments]).encode() + b"\n")
                reply = await self._reply()
        except TimeoutError:
            raise self._hung() from None
        self.usable = True
        if "error" in reply:
            raise problems.from_agent_error(reply["error"], reply["code"], reply["text"])
        return reply["value"]

    async def _reply(self) -> Any:
        while True:
            line, newline, rest = self._unread.partition(b"\n")
            if not newline:
                if not (more := await self._process.receive()):
                    status = await self._process.stop()
                    raise problems.from_agent_exit((self._other_output + line).decode(errors="replace"), status)
                self._unread = line[-_KEPT_BYTES:] + more
                continue
            self._unread = rest
            if line.startswith(MARK.encode()):
                self._other_output = b""
                try:
                    return json.loads(line[len(MARK) :])
                except ValueError:
                    raise NvmlFailure("other output on the node garbled NVML's answer") from None
            self._other_output = (self._other_output + line + newline)[-_KEPT_BYTES:]

    def _hung(self) -> NvmlFailure:
        return NvmlFailure(f"NVML hung: it did not answer within the {format_duration(self._timeout)} timeout")
