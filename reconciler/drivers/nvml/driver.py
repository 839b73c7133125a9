"""The NVML driver: takes each call to its machine, within the open-file limit."""

import asyncio
import resource
import warnings
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import ExitStack, asynccontextmanager
from functools import partial
from typing import TYPE_CHECKING, Literal

from reconciler.drivers.call_limit import Slots
from reconciler.drivers.nvml import local_agent
from reconciler.drivers.nvml.agent_pool import Crew
from reconciler.drivers.nvml.problems import Problem
from reconciler.drivers.nvml.reading import read_node
from reconciler.drivers.nvml.ssh_route import route_to
from reconciler.drivers.nvml.writing import never_sent, write_node
from reconciler.drivers.protocol import WriteProgress
from reconciler.model.documents.drivers import NvmlDriver
from reconciler.model.observed import NodeReading, Write, WriteResult
from reconciler.model.site import Node

if TYPE_CHECKING:
    from reconciler.drivers.nvml.ssh_agent import Links

_MOST_CALLS = 256
"""Of cuts, and as many again of other calls."""


class Nvml:
    """Implements `Driver`. It needs no hints: a read finds the GPUs afresh, and a write finds its own by UUID."""

    def __init__(self) -> None:
        # A quarter of the open files, because Redfish and the state share the limit. A login may hold a few.
        limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        files = 65_536 if limit == resource.RLIM_INFINITY else limit // 4
        calls = max(1, min(2 * _MOST_CALLS, files // 4))
        self._room = max(1, files - 2 * calls)
        self._slots = Slots(calls, _MOST_CALLS)
        self._links: Links | None = None
        self._crews: set[Crew] = set()
        self._closings = 0

    async def read(self, node: Node, hint: str = "", *, cpus: bool = False, profiles: bool = False) -> NodeReading:
        try:
            async with self._crew(node) as crew:
                return await read_node(crew, profiles)
        except Problem as problem:
            return NodeReading(error=str(problem))

    async def read_one(self, node: Node, chip_id: str, hint: str = "") -> NodeReading:
        """Starting the agent is what a call costs, so every GPU is read."""
        return await self.read(node)

    async def write(
        self,
        node: Node,
        writes: Sequence[Write],
        may_write: Callable[[], bool],
        hint: str = "",
        *,
        cut: bool = False,
        progress: WriteProgress | None = None,
    ) -> list[WriteResult]:
        try:
            async with self._crew(node, cut=cut) as crew:
                return await write_node(crew, writes, may_write, progress)
        except Problem as problem:
            # Only finding the way to the node raises: `write_node` turns every later problem into a result.
            return [never_sent(progress, write, str(problem)) for write in writes]

    async def close(self) -> None:
        self._closings += 1
        links, self._links = self._links, None
        await asyncio.gather(*(crew.dismiss() for crew in self._crews))
        if links:
            await links.close()

    @asynccontextmanager
    async def _crew(self, node: Node, *, cut: bool = False) -> AsyncIterator[Crew]:
        """The node's timeout starts once the call has a slot. Calls for one node share no agent and no connection."""
        spec = node.driver
        assert isinstance(spec, NvmlDriver)
        route = route_to(node.name, spec)
        closings = self._closings
        kind: Literal["cut", "ordinary"] = "cut" if cut else "ordinary"
        await self._slots.take(kind)
        with ExitStack() as stack:
            stack.callback(self._slots.give_back, kind)
            if closings != self._closings:
                raise Problem("the driver was closed")
            if route:
                link = stack.enter_context(self._ssh().borrow(route))
                crew = Crew(partial(link.launch, spec, cut=cut), spec.timeout, cut=cut)
            else:
                crew = Crew(lambda _: local_agent.launch(spec.sudo), spec.timeout, cut=cut)
            self._crews.add(crew)
            stack.callback(self._crews.discard, crew)
            try:
                yield crew
            finally:
                await crew.dismiss()

    def _ssh(self) -> "Links":
        if self._links is None:
            # Importing asyncssh warns about old ciphers, which an operator can do nothing about.
            with warnings.catch_warnings(action="ignore"):
                from reconciler.drivers.nvml.ssh_agent import Links

            self._links = Links(self._room)
        return self._links
