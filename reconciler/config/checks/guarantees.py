"""Check that the nodes can honour what the allocations guarantee, now and later."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from reconciler.config.checks.capacity import Offers
from reconciler.config.checks.findings import Findings
from reconciler.config.checks.unchecked_config import UncheckedConfig
from reconciler.config.wording import show_some
from reconciler.model.names import fold
from reconciler.model.quota import GpuType, counts_in
from reconciler.model.secrets import show_value
from reconciler.model.site import Site
from reconciler.model.units import format_time


class _Change(NamedTuple):
    """An allocation starts or, with a negative count, ends. At one time, the ends sort first."""

    time: datetime
    gpus: int
    allocation: str


def check_guarantees(site: Site, config: UncheckedConfig, offers: Offers, found: Findings, now: datetime) -> None:
    """For each GPU type, report the first moment from now on at which more is guaranteed than there is."""
    entries = config.entries["Allocation"]
    for kind, changes in _changes(site, config, offers, now).items():
        path, have = ("spec", "resources", kind.resource), offers.totals[kind.flavor, kind.resource]
        if over := _first_above(changes, have):
            message = f"{_guarantees(site, kind, changes, over, now)}, but the topology has {have}"
            found.error(entries[over.allocation], path, "over-guaranteed", message, kind.flavor)
            continue
        missing, causes = offers.out_of_service(kind)
        if missing and (over := _first_above(changes, have - missing)):
            end = _back_within(changes, have - missing, over.time)
            why = "; ".join(f"{cause}: {show_value(fold(nodes))}" for cause, nodes in causes.items())
            message = (
                f"{_guarantees(site, kind, changes, over, now, end)}, "
                f"but only {have - missing} of the topology's {have} are in service ({why})"
            )
            found.warning(entries[over.allocation], path, "guarantee-short", message, subject=kind.name)


def _changes(site: Site, config: UncheckedConfig, offers: Offers, now: datetime) -> dict[GpuType, list[_Change]]:
    changes: dict[GpuType, list[_Change]] = defaultdict(list)
    for name, allocation in site.allocations.items():
        start, end = max(allocation.starts_at or now, now), allocation.expires_at
        if (end and end <= now) or config.entries["Allocation"][name].flaws:
            continue
        for kind, count in counts_in(allocation.resources):
            if count and kind.flavor in offers.flavors:
                changes[kind] += [_Change(start, count, name), *([_Change(end, -count, name)] if end else [])]
    return {kind: sorted(found) for kind, found in changes.items()}


def _totals(changes: list[_Change]) -> Iterator[tuple[_Change, int]]:
    total = 0
    for change in changes:
        total += change.gpus
        yield change, total


def _first_above(changes: list[_Change], most: int) -> _Change | None:
    return next((change for change, total in _totals(changes) if total > most), None)


def _back_within(changes: list[_Change], most: int, since: datetime) -> datetime | None:
    """When the total is at or under `most` again. A renewal that starts as another allocation ends leaves no gap."""
    totals = {change.time: total for change, total in _totals(changes)}
    return next((time for time, total in totals.items() if time > since and total <= most), None)


def _guarantees(
    site: Site, kind: GpuType, changes: list[_Change], over: _Change, now: datetime, end: datetime | None = None
) -> str:
    held = {name: gpus for _, gpus, name in changes if gpus > 0 and site.allocations[name].in_force(over.time)}
    when = f" from {format_time(over.time)}" if over.time > now else ""
    when += f" until {format_time(end)}" if end else ""
    shares = show_some([f"{name}: {gpus}" for name, gpus in held.items()])
    total = sum(held.values())
    return f"guarantees {over.gpus} of {kind.flavor}, bringing the total guaranteed to {total}{when} ({shares})"
