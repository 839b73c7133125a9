"""Remember each meter's last reading, so that the planner can tell an excursion from a spike."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from reconciler.model.ledger import Ledger
from reconciler.model.observed import MeterReading
from reconciler.model.site import Site
from reconciler.planner.measured.excursions import limits_on_caps
from reconciler.planner.measured.thresholds import SECONDS_OF_LAG


@dataclass(eq=False)
class MeterMemory:
    _last: dict[str, tuple[float | None, float]] = field(default_factory=dict)
    """By element: its reading, and its limit then."""
    _fallen: dict[str, tuple[datetime, float, float]] = field(default_factory=dict)
    """By element whose limit has just fallen: until when readings in this range may be from before that."""

    def paired(
        self, site: Site, ledger: Ledger, fresh: Mapping[str, MeterReading], now: datetime
    ) -> dict[str, MeterReading]:
        """The readings with those before them. One from before caps were cut for a limit is no evidence against it."""
        limits = limits_on_caps(site, ledger, now) if fresh else {}
        meters = {}
        for name in fresh.keys() & limits.keys():
            watts, limit = fresh[name].watts, limits[name]
            previous, old_limit = self._last.get(name, (None, limit))
            if previous is not None and limit < previous <= old_limit:
                self._fallen[name] = now + timedelta(seconds=SECONDS_OF_LAG), (limit + previous) / 2, old_limit
            until, low, high = self._fallen.get(name, (now, 0, 0))
            lagging = now < until and watts is not None and low <= watts <= high
            meters[name] = fresh[name]._replace(previous=None if lagging or limit < old_limit else previous)
            self._last[name] = None if lagging else watts, limit
        return meters
