"""Read the fleet in the background, so that no pass has to wait for all of it."""

import asyncio
from collections.abc import Awaitable, Collection, Mapping
from time import monotonic
from typing import Self

import numpy as np

from reconciler.engine.control import clock
from reconciler.engine.fleet import Fleet
from reconciler.engine.observe.meter_memory import MeterMemory
from reconciler.model.layout import UNKNOWN, Mask
from reconciler.model.ledger import Ledger
from reconciler.model.observed import MeterReading, NodeReading, Observed
from reconciler.model.site import Node, Site

# Asked all at once, a large fleet's answers fill the processor, and a commit would queue behind them.
NODES_A_SECOND = 250
LONGEST_SPREAD = 15


class Sweep:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._reads: dict[str, asyncio.Task[None]] = {}
        self._meter_reads: dict[str, asyncio.Task[None]] = {}
        self._awaited: list[asyncio.Task[None]] = []
        self._ready: dict[str, tuple[Node, NodeReading]] = {}
        self._failed: dict[str, tuple[Node, NodeReading]] = {}
        self._meters: dict[str, MeterReading] = {}
        self._last_meters: dict[str, MeterReading] = {}
        self._memory = MeterMemory()
        self._next_turn = 0.0
        fleet.before_write = self._give_way

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        tasks = [*self._reads.values(), *self._meter_reads.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def start(self, site: Site, ledger: Ledger, *, meters: bool = True, spread: bool = False) -> None:
        """Ask every real node and meter that is not still being asked."""
        read, self._awaited = self._fleet.reader(site, ledger), []
        spacing = min(1 / NODES_A_SECOND, LONGEST_SPREAD / max(len(site.nodes), 1))

        async def node(name: str) -> None:
            if spread:
                now = monotonic()
                self._next_turn = max(self._next_turn + spacing, now)
                await asyncio.sleep(self._next_turn - now)
            self._ready[name] = site.nodes[name], await read(name)

        async def meter(element: str) -> None:
            self._meters[element] = await self._fleet.read_meter(site, element)

        def ask(tasks: dict[str, asyncio.Task[None]], name: str, work: Awaitable[None], *, healthy: bool) -> None:
            tasks[name] = asyncio.ensure_future(work)
            self._awaited += [tasks[name]] * healthy

        for name, found in site.nodes.items():
            if found.real and found.contacted and _idle(self._reads, name):
                ask(self._reads, name, node(name), healthy=name not in self._failed)
        for name, element in site.elements.items() if meters else ():
            if element.meter and not element.offline and _idle(self._meter_reads, name):
                last = self._last_meters.get(name)
                ask(self._meter_reads, name, meter(name), healthy=not last or last.watts is not None)

    async def wait(self, seconds: float) -> None:
        """For those that answered last time. The others are taken whenever they do."""
        if self._awaited:
            await asyncio.wait(self._awaited, timeout=seconds)

    async def take(self, site: Site, ledger: Ledger, *, check: bool = True) -> Observed:
        """What has come in. `check`: the reads were made without the lock, so confirm any that the ledger does not."""
        ready, self._ready = self._ready, {}
        readings = {name: reading for name, (node, reading) in ready.items() if site.nodes.get(name) == node}
        doubtful = (
            _nodes_where(ledger, ledger.caps.unconfirmed != UNKNOWN) | drifted(readings, ledger) if check else set()
        )
        again = {name for name in doubtful & readings.keys() if not readings[name].error}
        again |= {name for name in site.simulated if site.nodes[name].contacted}
        readings |= await self._read(site, ledger, again | (self._strangers(site, ledger) - readings.keys()))

        self._failed = {
            name: last
            for name, last in self._failed.items()
            if name not in readings and site.nodes.get(name) == last[0]
        }
        self._failed |= {name: (site.nodes[name], reading) for name, reading in readings.items() if reading.error}
        unread = _nodes_where(ledger, ledger.caps.unread_since != UNKNOWN)
        still_failing = {name: reading for name, (_, reading) in self._failed.items() if name in unread}

        fresh, self._meters = self._meters, {}
        meters = self._memory.paired(site, ledger, fresh, clock())
        self._last_meters |= fresh
        return Observed(still_failing | readings, meters=meters)

    async def glance(self, site: Site, ledger: Ledger) -> Observed:
        """For a pass between sweeps: only the nodes that the ledger knows nothing of, or is known to be wrong about."""
        ready = {name: reading for name, (node, reading) in self._ready.items() if site.nodes.get(name) == node}
        return Observed(await self._read(site, ledger, self._strangers(site, ledger) | drifted(ready, ledger)))

    async def _read(self, site: Site, ledger: Ledger, nodes: Collection[str]) -> dict[str, NodeReading]:
        self._give_way(nodes)
        return await self._fleet.read(site, ledger, sorted(nodes))

    def _strangers(self, site: Site, ledger: Ledger) -> set[str]:
        table, layout = ledger.caps.on(site.layout), site.layout
        known = (table.confirmed != UNKNOWN) & ~layout.is_cpu
        failing = {layout.nodes[node] for node in np.unique(layout.node_of[table.unread_since != UNKNOWN]).tolist()}
        counts = np.bincount(layout.node_of[known], minlength=len(layout.nodes))
        complete = (counts == layout.gpu_counts).tolist()
        return {
            name
            for (name, node), whole in zip(site.nodes.items(), complete, strict=True)
            if (not whole or (node.real and name not in ledger.hardware)) and node.contacted and name not in failing
        }

    def _give_way(self, nodes: Collection[str]) -> None:
        for name in nodes:
            self._ready.pop(name, None)
            if name in self._reads:
                self._reads[name].cancel()


def _idle(tasks: Mapping[str, asyncio.Task[None]], name: str) -> bool:
    return name not in tasks or tasks[name].done()


def _nodes_where(ledger: Ledger, slots: Mask) -> set[str]:
    layout = ledger.caps.layout
    return {layout.nodes[node] for node in np.unique(layout.node_of[slots]).tolist()}


def drifted(readings: Mapping[str, NodeReading], ledger: Ledger) -> set[str]:
    """The nodes that have a cap other than the one last confirmed."""
    layout = ledger.caps.layout
    gpus, cpus = (layout.by_node(ledger.caps.confirmed, cpus=cpus) if readings else {} for cpus in (False, True))
    return {
        name
        for name, reading in readings.items()
        for chips, confirmed in ((reading.gpus, gpus.get(name, ())), (reading.cpus, cpus.get(name, ())))
        if any(chip.cap != cap and None not in (chip.cap, cap) for chip, cap in zip(chips, confirmed, strict=False))
    }
