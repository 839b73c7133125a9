"""What follows a lowering: firmware may show the old cap for a while, and the GPU may go on drawing above the new."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime

import numpy as np

from reconciler.model.layout import UNKNOWN, Floats, Ints, Mask
from reconciler.model.ledger import CapTable, Hardware
from reconciler.model.observed import ChipReading, NodeReading
from reconciler.model.units import milliseconds

# NVIDIA's BMCs refresh a GPU's requested limit by a poll that comes every 30 seconds at best.
SECONDS_A_REQUEST_MAY_LAG = 300
DRAW_TOLERANCE = 1.05
SECONDS_TO_OBEY = 30
"""Beyond `settle`."""


def without_lag(
    readings: Mapping[str, NodeReading], table: CapTable, hardware: Mapping[str, Hardware], now: datetime
) -> Mapping[str, NodeReading]:
    """A GPU that enforces the cap that it was just lowered to has that cap, whatever request its BMC still shows."""
    recent = (table.lowered_at != UNKNOWN) & (milliseconds(now) - table.lowered_at < SECONDS_A_REQUEST_MAY_LAG * 1000)

    def corrected(name: str) -> NodeReading:
        slots = zip(hardware[name].ids, table.layout.gpu_slots(name), strict=False)
        lowered = {chip_id: int(table.confirmed[slot]) for chip_id, slot in slots if recent[slot]}

        def current(chip: ChipReading) -> ChipReading:
            lags = chip.cap and chip.enforced and chip.cap > chip.enforced == lowered.get(chip.id)
            return chip._replace(cap=chip.enforced, enforced=None) if lags else chip

        return readings[name]._replace(gpus=tuple(map(current, readings[name].gpus)))

    names = readings.keys() & table.layout.nodes_of(recent) & hardware.keys()
    differing = [name for name in names if any(chip.enforced for chip in readings[name].gpus)]
    return {**readings, **{name: corrected(name) for name in differing}} if differing else readings


def obeys_by(table: CapTable, settle: float) -> Ints:
    """For each lowered GPU, when it has had all the time that it gets to come down to its cap."""
    return table.lowered_at + int((settle + SECONDS_TO_OBEY) * 1000)


def with_draw(table: CapTable, read: Mask, draw: Floats, settle: float, clock: int) -> CapTable:
    """Note which of the lowered GPUs just read still draw above their caps."""
    lately = (table.lowered_at != UNKNOWN) & (clock < obeys_by(table, settle)) & ~table.layout.is_cpu
    above = (lately | (table.draw_above_cap != UNKNOWN)) & (draw > table.confirmed * DRAW_TOLERANCE)
    seen = np.where(above, np.ceil(draw), UNKNOWN).astype(np.int64)
    return replace(table, draw_above_cap=np.where(read, seen, table.draw_above_cap))


def excess_draw(table: CapTable, counted: Ints, settle: float, clock: int) -> Ints:
    """What each GPU whose time to obey is over draws beyond the cap that it is counted at."""
    return np.maximum(table.draw_above_cap - counted, 0) * (clock >= obeys_by(table, settle))
