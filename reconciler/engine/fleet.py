"""Every device of a site behind one door: each node through its driver, all at once."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from typing import TYPE_CHECKING, Self, TypeVar

from reconciler.drivers.protocol import Driver
from reconciler.drivers.sim import Sim
from reconciler.engine.control import Progress, no_progress
from reconciler.model.layout import UNKNOWN
from reconciler.model.ledger import Ledger
from reconciler.model.observed import MeterReading, NodeReading, Observed, Write, WriteResult
from reconciler.model.site import Node, Site
from reconciler.state.protocol import Store

if TYPE_CHECKING:
    from reconciler.drivers.redfish.driver import Redfish

T = TypeVar("T")

SIM_CAPS = "sim.json"


class Fleet:
    def __init__(self, store: Store, progress: Progress = no_progress) -> None:
        self._store, self._progress = store, progress
        self._redfish: Redfish | None = None
        self._nvml: Driver | None = None
        self.before_write: Callable[[Collection[str]], None] = lambda _nodes: None
        """Told which nodes are about to be written, so that reads in the background can give way."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.gather(*(driver.close() for driver in (self._redfish, self._nvml) if driver))

    def driver(self, node: Node) -> Driver:
        """A real node's driver. Each is imported when first needed, since that takes as long as a small plan."""
        if node.driver.type == "redfish":
            return self._redfish_driver()
        if self._nvml is None:
            from reconciler.drivers.nvml.driver import Nvml

            self._nvml = Nvml()
        return self._nvml

    def _redfish_driver(self) -> "Redfish":
        if self._redfish is None:
            from reconciler.drivers.redfish.driver import Redfish

            self._redfish = Redfish()
        return self._redfish

    async def observe(self, site: Site, ledger: Ledger, *, meters: bool = False) -> Observed:
        """Read every node that is ever contacted."""
        nodes = [name for name, node in site.nodes.items() if node.contacted]
        if not meters:
            return Observed(await self.read(site, ledger, nodes))
        readings, measured = await asyncio.gather(self.read(site, ledger, nodes), self.read_meters(site))
        return Observed(readings, meters=measured)

    async def read(self, site: Site, ledger: Ledger, nodes: Collection[str]) -> dict[str, NodeReading]:
        simulated = [name for name in nodes if name in site.simulated]
        readings = Sim(site, self._store.read_beside(SIM_CAPS)).read(simulated) if simulated else {}
        real = [name for name in nodes if name not in site.simulated]
        found = await self._all("Reading", real, self.reader(site, ledger))
        return readings | dict(zip(real, found, strict=True))

    def reader(self, site: Site, ledger: Ledger) -> Callable[[str], Awaitable[NodeReading]]:
        """Reads one real node. Workload profiles cost a request a GPU, so only a site that uses them pays that."""
        asked = [bundle.workload_profiles for bundle in site.bundles.values()]
        asked += [group.spec.workload_profiles for group in site.groups.values()]
        profiles = any(names is not None for names in asked) or bool((ledger.caps.profiles != UNKNOWN).any())

        def read(name: str) -> Awaitable[NodeReading]:
            node = site.nodes[name]
            cpus = site.models[node.model].cpu_count > 0
            return self.driver(node).read(node, _hint(ledger, name), cpus=cpus, profiles=profiles)

        return read

    async def read_meter(self, site: Site, element: str) -> MeterReading:
        meter = site.elements[element].meter
        return await self._redfish_driver().read_meter(meter) if meter else MeterReading(None)

    async def read_meters(self, site: Site) -> dict[str, MeterReading]:
        metered = [name for name, element in site.elements.items() if element.meter and not element.offline]
        return dict(zip(metered, await asyncio.gather(*(self.read_meter(site, name) for name in metered)), strict=True))

    async def write(
        self,
        site: Site,
        ledger: Ledger,
        writes: Iterable[Write],
        may_write: Callable[[], bool],
        label: str,
        heard: list[WriteResult] | None = None,
    ) -> list[WriteResult]:
        """Each node's results join `heard` as soon as that node is done."""
        results = [] if heard is None else heard
        simulated: list[Write] = []
        by_node: dict[str, list[Write]] = defaultdict(list)
        for write in writes:
            (simulated if write.chip.node in site.simulated else by_node[write.chip.node]).append(write)
        self.before_write(by_node)
        results += self._write_simulated(site, simulated, may_write) if simulated else []

        async def send(name: str) -> None:
            node = site.nodes[name]
            results.extend(await self.driver(node).write(node, by_node[name], may_write, _hint(ledger, name)))

        await self._all(label, list(by_node), send)
        return results

    def _write_simulated(self, site: Site, writes: Sequence[Write], may_write: Callable[[], bool]) -> list[WriteResult]:
        if not may_write():
            return [WriteResult(write, "refused", detail="it was not sent") for write in writes]
        sim = Sim(site, self._store.read_beside(SIM_CAPS))
        results = sim.write(writes)
        self._store.write_beside(SIM_CAPS, sim.dump())
        return results

    async def _all(self, label: str, nodes: Sequence[str], call: Callable[[str], Awaitable[T]]) -> list[T]:
        if not nodes:
            return []
        with self._progress(label, len(nodes)) as advance:

            async def one(node: str) -> T:
                result = await call(node)
                advance()
                return result

            return await asyncio.gather(*map(one, nodes))


def _hint(ledger: Ledger, node: str) -> str:
    return ledger.hardware[node].hint if node in ledger.hardware else ""
