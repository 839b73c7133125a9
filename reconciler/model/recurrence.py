"""The spans of time in which a load target is in force: once, or at the same clock times on some days of the week."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

WEEKDAYS = "mon", "tue", "wed", "thu", "fri", "sat", "sun"
_DAY = timedelta(days=1)


class Window(NamedTuple):
    begins: datetime | None
    """Its start, less its lead. None where it has always been in force."""
    end: datetime | None

    def covers(self, now: datetime) -> bool:
        return (self.begins is None or self.begins <= now) and (self.end is None or now < self.end)


@dataclass(frozen=True, slots=True)
class Recurrence:
    days: tuple[str, ...]
    zone: str
    start: datetime
    end: datetime
    """These two give the clock times, and nothing starts before `start`."""
    until: datetime | None = None
    """Nothing starts at or after it."""
    lead: float = 0

    def window(self, now: datetime) -> Window | None:
        """The one in force, or else the next."""
        zone = ZoneInfo(self.zone)
        # A window may have started yesterday, and a week and a day ahead there is sure to be one.
        first = max(now.astimezone(zone).date() - 2 * _DAY, self.start.astimezone(zone).date())
        days = (first + number * _DAY for number in range(11))
        for start, end in (self._on(day, zone) for day in days if WEEKDAYS[day.weekday()] in self.days):
            if self.until and start >= self.until:
                break
            if now < end:
                return Window(start - timedelta(seconds=self.lead), end)
        return None

    def _on(self, day: date, zone: ZoneInfo) -> tuple[datetime, datetime]:
        """A clock time that is skipped or occurs twice has two readings. The one that makes it longer is taken."""
        start, end = self.start.astimezone(zone), self.end.astimezone(zone)

        def readings(on: date, like: datetime) -> list[datetime]:
            return [datetime.combine(on, like.time(), zone).replace(fold=fold).astimezone(UTC) for fold in (0, 1)]

        return max(min(readings(day, start)), self.start), max(readings(day + (end.date() - start.date()), end))


def window_at(once: Window, recurrence: Recurrence | None, now: datetime) -> Window | None:
    """The window in force, or else the next. None once the last has ended."""
    if recurrence:
        return recurrence.window(now)
    return once if once.end is None or now < once.end else None
