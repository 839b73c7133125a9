"""Which limits are in force on the elements now, and what is due to change that."""

from collections.abc import Iterator
from datetime import datetime

from reconciler.model.ledger import Ledger
from reconciler.model.plan import Event
from reconciler.model.site import Site
from reconciler.model.units import format_watts
from reconciler.planner.budgets import Target
from reconciler.planner.graph import graph_of


def targets_in_force(site: Site, ledger: Ledger, now: datetime) -> dict[str, Target]:
    """By element, the lowest load target, hold or excursion, where that is below its rating."""
    candidates = [
        (target.element, Target(name, target.limit, f"load target {name}"))
        for name, target in site.targets.items()
        if target.in_force(now)
    ]
    candidates += [
        (element, Target(f"hold:{element}", hold.limit, f'a hold for "{hold.reason}"'))
        for element, hold in ledger.holds.items()
        if now < hold.until and element in site.elements
    ]
    candidates += [
        (element, Target("excursion", excursion.limit, "an excursion of its meter"))
        for element, excursion in ledger.excursions.items()
        if element in site.elements
    ]
    graph = graph_of(site)
    lowest: dict[str, Target] = {}
    for element, target in sorted(candidates, key=lambda candidate: candidate[1].limit):
        if target.limit <= graph.rows[graph.row_of[element]].rating:
            lowest.setdefault(element, target)
    return lowest


def upcoming(site: Site, ledger: Ledger, now: datetime) -> list[Event]:
    return sorted(event for event in _events(site, ledger) if event.at > now)


def _events(site: Site, ledger: Ledger) -> Iterator[Event]:
    for name, target in site.targets.items():
        limit = f"{target.element} to {format_watts(target.limit)}"
        if target.begins:
            yield Event(target.begins, "target-start", name, f"load target {name} starts to limit {limit}")
        if target.end:
            yield Event(target.end, "target-end", name, f"load target {name} no longer limits {limit}")
    for element, hold in ledger.holds.items():
        yield Event(hold.until, "hold-end", element, f"the hold of {element} at {format_watts(hold.limit)} ends")
    for name, allocation in site.allocations.items():
        whose = f"allocation {name}" + f" of {allocation.group}" * (name != allocation.group)
        if allocation.starts_at:
            yield Event(allocation.starts_at, "allocation-start", name, f"{whose} starts")
        if allocation.expires_at:
            yield Event(allocation.expires_at, "allocation-expiry", name, f"{whose} expires")
