"""Keep each meter's last good reading, by which a limit with `basis: measured` is judged, and notice a stuck meter."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta

import numpy as np

from reconciler.model.layout import Floats
from reconciler.model.ledger import Ledger, WatchedMeter
from reconciler.model.observed import MeterReading
from reconciler.model.site import Site
from reconciler.planner.budgets.matrix import element_budgets
from reconciler.planner.budgets.power_graph import graph_of
from reconciler.planner.inputs.inventory import inventory_of
from reconciler.planner.measured.meters import plausible_readings
from reconciler.planner.measured.thresholds import SECONDS_OF_LAG

# A meter that shows the very same value is stuck once its GPUs' draw has moved by both of these shares: of that draw,
# and of the reading. The second allows for a meter that counts in coarse steps.
SHARE_OF_THE_DRAW, SHARE_OF_THE_READING = 0.05, 0.02


@dataclass(eq=False)
class _Unchanged:
    watts: float
    draw: float
    """Of the GPUs under it, when it first showed this value."""
    reporting: int
    """Stands for which of them report a draw."""
    contradicted_at: datetime | None = None
    stuck: bool = False


class WatchedMeters:
    def __init__(self) -> None:
        self._unchanged: dict[str, _Unchanged] = {}

    def updated(
        self, site: Site, ledger: Ledger, fresh: Mapping[str, MeterReading], draw: Floats, now: datetime
    ) -> Mapping[str, WatchedMeter]:
        """The ledger's meters after these readings. `draw` is each slot's, NaN where it is unknown."""
        if not fresh:
            return ledger.meters
        budgets, row_of, watched = site.cache.get(site, element_budgets), graph_of(site).row_of, dict(ledger.meters)
        gpus = np.nan_to_num(draw) * ~site.layout.is_cpu
        drawn, reporting = budgets.load_of(gpus), budgets.load_of((gpus > 0).astype(np.int64))
        for element, reading in plausible_readings(site, budgets, inventory_of(site).maximum, draw, fresh).items():
            row = row_of[element]
            under = float(drawn[row] / budgets.rows[row].scale), int(reporting[row])
            if reading.watts and not self._is_stuck(element, reading.watts, *under, now):
                watched[element] = WatchedMeter(reading.watts, now + timedelta(seconds=ledger.clocks.store_ahead))
            elif element in watched:
                watched[element] = watched[element]._replace(lost=True)
        return watched

    def _is_stuck(self, element: str, watts: float, draw: float, reporting: int, now: datetime) -> bool:
        """One that is stuck stays so until its value changes."""
        known = self._unchanged.get(element)
        if not known or known.watts != watts or (known.reporting != reporting and not known.stuck):
            known = self._unchanged[element] = _Unchanged(watts, draw, reporting)
        moved = abs(draw - known.draw) > max(SHARE_OF_THE_DRAW * known.draw, SHARE_OF_THE_READING * watts)
        known.contradicted_at = (known.contradicted_at or now) if moved else None
        known.stuck |= (now - (known.contradicted_at or now)).total_seconds() >= SECONDS_OF_LAG
        return known.stuck
