"""Which limits are in force on the elements now, and what is due to change that."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import NamedTuple

from reconciler.model.documents.topology import LoadTargetSpec
from reconciler.model.ledger import Hold, Ledger, PendingTarget
from reconciler.model.plan import Event
from reconciler.model.site import Site
from reconciler.model.units import format_watts
from reconciler.planner.budgets.matrix import LimitInForce
from reconciler.planner.budgets.power_graph import graph_of

# A hold that has ended is kept this long, so that it returns if the clock turns out to have been wrong.
ENDED_HOLDS_KEPT = timedelta(days=1)


class TimedLimit(NamedTuple):
    """A load target or a hold."""

    element: str
    target: LimitInForce
    end: datetime | None
    """By this machine's clock."""
    source: LoadTargetSpec | PendingTarget | Hold


def timed_limits(site: Site, ledger: Ledger, now: datetime | None) -> list[TimedLimit]:
    """Those in force at that time; with None, all."""
    ahead = timedelta(seconds=ledger.clocks.store_ahead)
    limits = [
        TimedLimit(target.element, LimitInForce(name, target.limit, f"load target {name}"), target.end, target)
        for name, target in _load_targets(site, ledger)
        if now is None or target.in_force(now) or name in ledger.clocks.kept_in_force
    ]
    for element, hold in (ledger.holds_in_force(now) if now else ledger.holds).items():
        target = LimitInForce(f"hold:{element}", hold.limit, f'a hold for "{hold.reason}"')
        limits.append(TimedLimit(element, target, hold.until - ahead, hold))
    return [limit for limit in limits if limit.element in site.elements]


def next_target_start(site: Site, ledger: Ledger, now: datetime) -> datetime | None:
    starts = (target.begins for _, target in _load_targets(site, ledger))
    return min((start for start in starts if start and start > now), default=None)


def holds_to_keep(ledger: Ledger, now: datetime) -> dict[str, Hold]:
    return ledger.holds_in_force(now - ENDED_HOLDS_KEPT)


def _load_targets(site: Site, ledger: Ledger) -> list[tuple[str, LoadTargetSpec | PendingTarget]]:
    return [*site.targets.items(), *ledger.pending_targets.items()]


def targets_in_force(site: Site, ledger: Ledger, now: datetime) -> dict[str, LimitInForce]:
    """By element, the lowest load target, hold or excursion, where that is below its rating."""
    candidates = [(limit.element, limit.target) for limit in timed_limits(site, ledger, now)]
    candidates += [
        (element, LimitInForce("excursion", excursion.limit, "an excursion of its meter"))
        for element, excursion in ledger.excursions.items()
        if element in site.elements
    ]
    graph = graph_of(site)
    lowest: dict[str, LimitInForce] = {}
    for element, target in sorted(candidates, key=lambda candidate: candidate[1].limit):
        if target.limit <= graph.rows[graph.row_of[element]].rating:
            lowest.setdefault(element, target)
    return lowest


def upcoming(site: Site, ledger: Ledger, now: datetime) -> list[Event]:
    return sorted({event for event in _events(site, ledger) if event.at > now})


def _events(site: Site, ledger: Ledger) -> Iterator[Event]:
    for name, target in _load_targets(site, ledger):
        limit = f"{target.element} to {format_watts(target.limit)}"
        if target.begins:
            yield Event(target.begins, "target-start", name, f"load target {name} starts to limit {limit}")
        if target.end:
            yield Event(target.end, "target-end", name, f"load target {name} no longer limits {limit}")
    for element, hold in ledger.holds.items():
        end = hold.until - timedelta(seconds=ledger.clocks.store_ahead)
        yield Event(end, "hold-end", element, f"the hold of {element} at {format_watts(hold.limit)} ends")
    for name, allocation in site.allocations.items():
        whose = f"allocation {name}" + f" of {allocation.group}" * (name != allocation.group)
        if allocation.starts_at:
            yield Event(allocation.starts_at, "allocation-start", name, f"{whose} starts")
        if allocation.expires_at:
            yield Event(allocation.expires_at, "allocation-expiry", name, f"{whose} expires")
