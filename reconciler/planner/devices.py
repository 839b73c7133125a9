"""Join the readings with the ledger: what each GPU and CPU has now, and what it must be counted at."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime

import numpy as np

from reconciler.model.diagnostics import Diagnostic, Severity
from reconciler.model.layout import UNKNOWN, Floats, Ints, Layout, Mask
from reconciler.model.ledger import CapTable, Hardware, Ledger
from reconciler.model.names import fold
from reconciler.model.observed import ChipReading, Observed
from reconciler.model.site import Site
from reconciler.model.units import format_duration
from reconciler.planner.identity import Finding, identify
from reconciler.planner.inventory import Inventory, inventory_of


@dataclass(frozen=True, eq=False)
class Devices:
    inventory: Inventory
    before: CapTable
    """The ledger's table, on this site's layout."""
    table: CapTable
    """The same, brought up to date with the readings."""
    hardware: Mapping[str, Hardware]
    minimum: Ints
    maximum: Ints
    """The range that both the model and the device allow."""
    uncapped: Ints
    """The higher of the model's and the device's maximum; nothing for an offline node."""
    extra: Ints
    """For each node, the watts of GPUs beyond its model."""
    reading: Ints
    counted: Ints
    """What budgets must take the hardware to have now."""
    unread: Mask
    stuck: Mask
    fixed: Mask
    """Not ours to move in this plan: unread, stuck, uncappable or offline."""
    draw: Floats
    """NaN where unknown."""
    profiles: Ints
    supported_profiles: Ints
    """Both UNKNOWN where they were not read."""
    diagnostics: list[Diagnostic]

    @property
    def layout(self) -> Layout:
        return self.inventory.layout


def milliseconds(time: datetime) -> int:
    return int(time.timestamp() * 1000)


def survey(site: Site, ledger: Ledger, observed: Observed, now: datetime) -> Devices:
    inventory = inventory_of(site)
    layout, clock = inventory.layout, milliseconds(now)
    before = ledger.caps.on(layout)
    passive = inventory.offline | inventory.uncappable
    identity = identify(site, inventory, ledger.hardware, observed)
    minimum, maximum, uncapped, extra = _ranges(inventory, identity.hardware)

    read = _column(layout, identity.chips, "cap")
    asked = np.zeros(len(layout.nodes), dtype=bool)
    asked[list(identity.chips)] = True
    asked = asked[layout.node_of] & ~passive
    # A cap confirmed on a simulated GPU, or on the one that sat in this slot before, says nothing of this one.
    remembered = np.where(passive | identity.strangers, UNKNOWN, before.confirmed)
    unread = np.where(asked, read == UNKNOWN, (before.unread_since != UNKNOWN) & ~passive)
    confirmed = np.where(asked & ~unread, read, remembered)
    unread_since = np.where(unread, np.where(before.unread_since == UNKNOWN, clock, before.unread_since), UNKNOWN)
    landed = asked & ~unread & ((read == before.unconfirmed) | (clock >= before.lands_by))
    unconfirmed = np.where(landed | passive, UNKNOWN, before.unconfirmed)

    last_known = np.where(confirmed == UNKNOWN, uncapped, confirmed)
    overdue = unread & (clock - unread_since >= site.settings.unreachable_grace * 1000)
    counted = np.maximum(np.where(overdue, uncapped, last_known), unconfirmed)
    stuck = np.zeros(layout.size, dtype=bool)
    for chip in observed.stuck:
        stuck[(layout.cpu_slots if chip.cpu else layout.gpu_slots)(chip.node)[chip.number]] = True

    findings = identity.findings + _failed_writes(observed)
    findings += _unread(site, layout, unread, asked, overdue | (confirmed == UNKNOWN))
    real = {
        position: chips for position, chips in identity.chips.items() if layout.nodes[position] not in site.simulated
    }
    return Devices(
        inventory=inventory,
        before=before,
        table=replace(
            before,
            confirmed=confirmed,
            unconfirmed=unconfirmed,
            lands_by=np.where(unconfirmed == UNKNOWN, UNKNOWN, before.lands_by),
            unread_since=unread_since,
        ),
        hardware=identity.hardware,
        minimum=minimum,
        maximum=maximum,
        uncapped=uncapped,
        extra=extra,
        reading=np.where(unread | passive, UNKNOWN, last_known),
        counted=counted,
        unread=unread,
        stuck=stuck,
        fixed=unread | stuck | passive,
        draw=_draw(layout, identity.chips, uncapped),
        profiles=_column(layout, real, "profiles"),
        supported_profiles=_column(layout, real, "supported_profiles"),
        diagnostics=_folded(findings),
    )


def _ranges(inventory: Inventory, hardware: Mapping[str, Hardware]) -> tuple[Ints, Ints, Ints, Ints]:
    layout = inventory.layout
    lowest, highest = inventory.minimum.copy(), inventory.maximum.copy()
    extra = np.zeros(len(layout.nodes), dtype=np.int64)
    for name, found in hardware.items():
        if found.ranges or found.extra_watts:
            position = layout.position[name]
            extra[position] = found.extra_watts
            slots = slice(layout.starts[position], layout.starts[position] + len(found.ranges))
            lowest[slots], highest[slots] = np.array(found.ranges, dtype=np.int64).reshape(-1, 2).T
    minimum = np.clip(inventory.minimum, lowest, highest)
    maximum = np.clip(inventory.maximum, lowest, highest)
    return minimum, maximum, np.maximum(inventory.maximum, highest) * ~inventory.offline, extra


def _values(chips: Mapping[int, tuple[ChipReading, ...]], name: str) -> list[float | None]:
    at = ChipReading._fields.index(name)
    return [chip[at] for found in chips.values() for chip in found]  # type: ignore[misc]


def _column(layout: Layout, chips: Mapping[int, tuple[ChipReading, ...]], name: str) -> Ints:
    column = np.full(layout.size, UNKNOWN)
    # Profile masks are 256 bits wide on the wire, but only the lowest have names.
    values = [UNKNOWN if value is None else int(value) % 2**62 for value in _values(chips, name)]
    column[layout.slots_of(np.array(list(chips), dtype=np.int64))] = values
    return column


def _draw(layout: Layout, chips: Mapping[int, tuple[ChipReading, ...]], uncapped: Ints) -> Floats:
    draw = np.full(layout.size, np.nan)
    values = _values(chips, "draw")
    if any(values):
        draw[layout.slots_of(np.array(list(chips), dtype=np.int64))] = np.array(values, dtype=float)
    # A powered chip never draws nothing, and no average comes near twice its maximum.
    return np.where((draw > 0) & (draw < 2 * uncapped), draw, np.nan)


def _failed_writes(observed: Observed) -> list[Finding]:
    return [
        Finding(chip.node, "error", "write-failed", f"a write failed: {why}") for chip, why in observed.stuck.items()
    ]


def _unread(site: Site, layout: Layout, unread: Mask, asked: Mask, at_maximum: Mask) -> list[Finding]:
    grace = format_duration(site.settings.unreachable_grace)
    cases: list[tuple[Mask, Severity, str]] = [
        (unread & ~asked, "warning", "could not be read at the last attempt"),
        (unread & at_maximum, "info", "what cannot be read is counted at its hardware maximum"),
        (unread & ~at_maximum, "info", f"what cannot be read is counted at its last confirmed cap for up to {grace}"),
    ]
    return [
        Finding(layout.nodes[position], severity, "unreachable", text)
        for slots, severity, text in cases
        for position in np.unique(layout.node_of[slots]).tolist()
    ]


def _folded(findings: list[Finding]) -> list[Diagnostic]:
    nodes: dict[tuple[Severity, str, str], list[str]] = defaultdict(list)
    for finding in findings:
        nodes[finding.severity, finding.code, finding.text].append(finding.node)
    return [Diagnostic(severity, code, f"{fold(names)}: {text}") for (severity, code, text), names in nodes.items()]
