"""What a pass knows of the hardware while it writes: the ledger that it began with, kept true to every write.

The grants and admissions stay as they were until the pass ends. So planning again from here undoes a request that
failed, and a pass that is killed leaves nothing half admitted.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from typing import TypeVar

import numpy as np

from reconciler.model.documents.drivers import RedfishDriver
from reconciler.model.layout import UNKNOWN, Ints
from reconciler.model.ledger import Ledger
from reconciler.model.observed import Chip, NodeReading, Observed, Write, WriteResult
from reconciler.model.plan import NodeResult, Plan
from reconciler.model.site import Node
from reconciler.planner.devices import milliseconds

T = TypeVar("T")

WRITE_LIFETIME = 120
"""Seconds for which a write to a real device may still land. A BMC waits up to 60 s for its GPU."""

_WORST_LAST: tuple[NodeResult, ...] = ("confirmed", "refused", "unconfirmed", "unreachable")


class Journal:
    def __init__(self, ledger: Ledger, observed: Observed, first: Plan) -> None:
        self.site, self._layout = first.site, first.site.layout
        self._start, self._nodes = ledger, dict(observed.nodes)
        self._meters, self._stuck = observed.meters, dict(observed.stuck)
        seen = first.ledger.caps
        self._table = replace(
            ledger.caps.on(self._layout),
            confirmed=seen.confirmed.copy(),
            unconfirmed=seen.unconfirmed.copy(),
            lands_by=seen.lands_by.copy(),
            unread_since=seen.unread_since.copy(),
        )
        self._hardware = first.ledger.hardware
        self._before_raises = seen.unconfirmed
        self.lowered_at = ledger.lowered_at
        self.results: dict[str, NodeResult] = {}
        self.writes = self.failures = 0
        self.late: set[str] = set()
        """Nodes that are still being lowered while the pass goes on around them."""

    @property
    def confirmed(self) -> Ints:
        return self._table.confirmed

    @property
    def unconfirmed(self) -> Ints:
        return self._table.unconfirmed

    @property
    def stuck(self) -> Mapping[Chip, str]:
        return self._stuck

    def ledger(self) -> Ledger:
        return self.onto(replace(self._start, caps=self._table, hardware=self._hardware))

    def onto(self, ledger: Ledger) -> Ledger:
        """That ledger, with what is known of the hardware now."""
        known = ("confirmed", "unconfirmed", "lands_by", "unread_since")
        table = replace(ledger.caps, **{column: getattr(self._table, column).copy() for column in known})
        return replace(ledger, caps=table, lowered_at=self.lowered_at)

    def observed(self) -> Observed:
        layout = self._layout
        waited_for = {
            Chip(node, cpu, number): "it has not answered yet"
            for node in self.late
            for cpu, slots in ((False, layout.gpu_slots(node)), (True, layout.cpu_slots(node)))
            for number in range(len(slots))
        }
        return Observed(dict(self._nodes), waited_for | self._stuck, self._meters)

    def writes_for(self, slots: Ints, caps: Ints) -> list[Write]:
        layout = self._layout
        nodes = layout.node_of[slots]
        columns = (nodes, slots - layout.starts[nodes], layout.is_cpu[slots], layout.index_of[slots], caps[slots])
        return [
            Write(Chip(name, cpu, number), self._hardware[name].ids[place] if name in self._hardware else "", watts)
            for node, place, cpu, number, watts in zip(*(column.tolist() for column in columns), strict=True)
            for name in (layout.nodes[node],)
        ]

    def expect(self, slots: Ints, caps: Ints, now: datetime) -> None:
        """Count these raises as landed, from before they are sent until it is known that they did not."""
        table = self._table
        self._before_raises = table.unconfirmed.copy()
        table.unconfirmed[slots] = np.maximum(table.unconfirmed[slots], caps[slots])
        self.renew(slots, now)

    def renew(self, slots: Ints, now: datetime) -> None:
        nodes, node_of = np.unique(self._layout.node_of[slots], return_inverse=True)
        lifetimes = [lifetime(self.site.nodes[self._layout.nodes[node]]) for node in nodes.tolist()]
        lands_by = milliseconds(now) + np.array(lifetimes, dtype=np.int64)[node_of] * 1000
        pending = self._table.unconfirmed[slots] != UNKNOWN
        self._table.lands_by[slots] = np.where(pending, np.maximum(self._table.lands_by[slots], lands_by), UNKNOWN)

    def forget(self, unsent: Iterable[Write], *, raising: bool) -> None:
        for node, cpu, number in (write.chip for write in unsent if raising):
            slot = (self._layout.cpu_slots if cpu else self._layout.gpu_slots)(node)[number]
            self._table.unconfirmed[slot] = self._before_raises[slot]

    def record(self, results: Sequence[WriteResult], now: datetime, *, raising: bool) -> None:
        table, layout = self._table, self._layout
        self.forget((result.write for result in results if result.outcome == "refused"), raising=raising)
        starts = layout.starts.tolist()
        changed: dict[str, list[tuple[int, int | None]]] = {}
        in_doubt = []
        for write, outcome, cap, detail, _ in results:
            node, cpu, number = write.chip
            position = layout.position[node]
            place = number + cpu * layout.gpus[position]
            slot = starts[position] + place
            if cap is not None:
                if cap < table.confirmed[slot] and node not in self.site.simulated:
                    self.lowered_at = now
                table.confirmed[slot] = cap
                if cap == table.unconfirmed[slot]:
                    table.unconfirmed[slot] = UNKNOWN
            elif outcome == "unconfirmed":
                table.unread_since[slot] = milliseconds(now)
            if outcome == "unconfirmed" and not raising and write.watts not in (None, cap):
                # Landing after a deeper cut, it would be a raise.
                table.unconfirmed[slot] = max(table.unconfirmed[slot], write.watts)
                in_doubt.append(slot)
            if cap is not None or outcome == "unconfirmed":
                changed.setdefault(node, []).append((place, cap))
            if outcome != "confirmed":
                self._stuck[write.chip] = detail or outcome
                self.failures += 1
                self.note([node], outcome)
            else:
                self.results.setdefault(node, outcome)
        self.writes += len(results)
        self.renew(np.array(in_doubt, dtype=np.int64), now)
        table.lands_by[table.unconfirmed == UNKNOWN] = UNKNOWN
        for node in changed.keys() & self._nodes.keys():
            if node in self._hardware:
                ids = self._hardware[node].ids
                self._nodes[node] = _with_caps(self._nodes[node], {ids[place]: cap for place, cap in changed[node]})
            else:
                # A simulated node has nothing to say but its caps, and the ledger's word on those is now the newer.
                del self._nodes[node]

    def note(self, nodes: Iterable[str], result: NodeResult) -> None:
        for node in nodes:
            self.results[node] = max(result, self.results.get(node, result), key=_WORST_LAST.index)

    def settled_at(self) -> datetime | None:
        return self.lowered_at and self.lowered_at + timedelta(seconds=self.site.settings.settle)


async def kept_on_record(writing: Awaitable[T], renew: Callable[[], None]) -> T:
    """On a large or slow fleet a raise may be sent long after it was recorded, and must not expire meanwhile."""
    task = asyncio.ensure_future(writing)
    try:
        while not (await asyncio.wait([task], timeout=WRITE_LIFETIME / 4))[0]:
            renew()
        return task.result()
    finally:
        task.cancel()
        await asyncio.wait([task])


def lifetime(node: Node) -> int:
    if not node.real:
        return 0
    patience = (
        node.driver.write_timeout if isinstance(node.driver, RedfishDriver) else getattr(node.driver, "timeout", 0)
    )
    return max(WRITE_LIFETIME, int(patience) + 55)


def _with_caps(reading: NodeReading, caps: Mapping[str, int | None]) -> NodeReading:
    gpus, cpus = (
        tuple(
            chip._replace(cap=caps[chip.id], enforced=None, problem="no answer after a write")
            if chip.id in caps
            else chip
            for chip in chips
        )
        for chips in (reading.gpus, reading.cpus)
    )
    return reading._replace(gpus=gpus, cpus=cpus)
