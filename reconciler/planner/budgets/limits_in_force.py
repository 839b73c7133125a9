"""Which limits are in force on the elements now, and what is due to change that."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from math import inf
from typing import NamedTuple

from reconciler.model.documents.topology import LoadTargetSpec
from reconciler.model.ledger import Excursion, Hold, Ledger, PendingTarget
from reconciler.model.plan import Event
from reconciler.model.site import Site
from reconciler.model.units import format_watts
from reconciler.planner.budgets.matrix import LimitInForce
from reconciler.planner.budgets.power_graph import graph_of

# A hold that has ended is kept this long, so that it returns if the clock turns out to have been wrong.
ENDED_HOLDS_KEPT = timedelta(days=1)
SECONDS_A_READING_IS_FRESH = 15
SECONDS_BEFORE_JUDGING_BY_CAPS = 30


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
    """By element, the lowest load target, hold or excursion that limits its caps, where that is below its rating."""
    limits = timed_limits(site, ledger, now)
    candidates = [
        (limit.element, limit.target) for limit in limits if not _is_judged_by_meter(site, ledger, limit, now)
    ]
    for element, excursion in excursions_in_force(site, ledger, now).items():
        why = (
            f"what keeps its meter under {format_watts(excursion.meter_limit)}"
            if excursion.measured
            else "an excursion of its meter"
        )
        candidates.append((element, LimitInForce("excursion", excursion.limit, why)))
    return _lowest(site, candidates)


def measured_limits(site: Site, ledger: Ledger, now: datetime) -> dict[str, LimitInForce]:
    """By element, its lowest load target or hold, where that is judged by its meter."""
    limits = timed_limits(site, ledger, now)
    by_meter = {limit.target for limit in limits if _is_judged_by_meter(site, ledger, limit, now)}
    # Of two equal limits, the one on caps is the stricter.
    candidates = sorted(((limit.element, limit.target) for limit in limits), key=lambda pair: pair[1] in by_meter)
    return {element: target for element, target in _lowest(site, candidates).items() if target in by_meter}


def excursions_in_force(site: Site, ledger: Ledger, now: datetime) -> dict[str, Excursion]:
    lowest = dict[str, float]()
    for limit in timed_limits(site, ledger, now) if ledger.excursions else ():
        if limit.source.measured:
            lowest[limit.element] = min(limit.target.limit, lowest.get(limit.element, inf))
    return {
        element: excursion
        for element, excursion in ledger.excursions.items()
        if element in site.elements and (not excursion.measured or lowest.get(element, inf) <= excursion.meter_limit)
    }


def fresh_reading(ledger: Ledger, element: str, now: datetime) -> float | None:
    """What a watcher has just read of the element's meter."""
    fresh = _age_of_reading(ledger, element, now) <= SECONDS_A_READING_IS_FRESH and not ledger.meters[element].lost
    return ledger.meters[element].watts if fresh else None


def _age_of_reading(ledger: Ledger, element: str, now: datetime) -> float:
    found = ledger.meters.get(element)
    return abs((now - found.at).total_seconds() + ledger.clocks.store_ahead) if found else inf


def _is_judged_by_meter(site: Site, ledger: Ledger, limit: TimedLimit, now: datetime) -> bool:
    measured = limit.source.measured and site.elements[limit.element].meter is not None
    return measured and _age_of_reading(ledger, limit.element, now) < SECONDS_BEFORE_JUDGING_BY_CAPS


def _lowest(site: Site, candidates: list[tuple[str, LimitInForce]]) -> dict[str, LimitInForce]:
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
