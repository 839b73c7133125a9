"""Read and write power, percentages, durations and times.

Parsers raise ValueError saying what is allowed; the caller adds the field and the value.
"""

import re
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache

MAX_WATTS = 10**12
MAX_SECONDS = 10 * 366 * 86_400

_QUANTITY = re.compile(r"\s*([+-]?(?:\d{1,20}(?:\.\d{0,20})?|\.\d{1,20})(?:[eE][+-]?\d{1,2})?)\s*([a-zA-Z%]*)\s*", re.A)
_WATTS = {"": 1, "w": 1, "kw": 10**3, "mw": 10**6, "gw": 10**9}
_SECONDS: dict[str, Decimal | int] = {"ms": Decimal("0.001"), "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400}
_DURATION_PART = re.compile(r"(\d{1,12}(?:\.\d{1,9})?)\s*(ms|min|s|m|h|d)\s*", re.A)
_TIME = re.compile(r"(\d{4}-\d\d-\d\d)(?:T|\s+)(\d\d:\d\d(?::\d\d(?:\.\d+)?)?)\s*(Z|[+-]\d\d(?::?\d\d)?)?", re.A)


@dataclass(frozen=True, slots=True)
class Percent:
    """A share of a device's maximum."""

    value: float

    def of(self, watts: int) -> int:
        return int(exact(self.value) * watts / 100)

    def __str__(self) -> str:
        return f"{self.value}%"


def exact(number: float) -> Fraction:
    """The decimal that was written, not its binary approximation."""
    return Fraction(number) if isinstance(number, int) else Fraction(repr(number))


def plain(number: Decimal | Fraction | float) -> float:
    """An int where the number is whole, so that 700 and 700.0 are stored and printed alike."""
    return int(number) if number == int(number) else float(number)


def _split(value: object, allowed: str) -> tuple[Decimal, str]:
    # Spreadsheets and word processors put no-break spaces before a unit.
    text = " ".join(str(value).split()) if isinstance(value, str | int | float) else ""
    if match := _QUANTITY.fullmatch(text):
        return Decimal(match[1]), match[2]
    if re.search(r"\d,\d", text):
        raise ValueError(f"a comma in a number is ambiguous, so use a point and no separators; {allowed}")
    raise ValueError(allowed)


def parse_watts(value: object) -> float:
    return _parse_watts(str(value))


@lru_cache(maxsize=4096)
def _parse_watts(text: str) -> float:
    allowed = "expected a number of watts, or a power such as 700W, 30kW or 4.5 MW"
    number, unit = _split(text, allowed)
    if unit == "mW":
        raise ValueError(f"{unit} is ambiguous: write MW for megawatts, or W")
    if unit.lower() not in _WATTS:
        raise ValueError(allowed)
    watts = number * _WATTS[unit.lower()]
    if not 0 <= watts <= MAX_WATTS:
        raise ValueError("expected a power from 0W to 1000GW")
    return plain(watts)


def parse_amount(value: object, unit: str) -> Fraction:
    """A number above zero, with this unit or none."""
    allowed = f"expected a number above zero, with no unit or with {unit}"
    number, written = _split(value, allowed)
    if written.lower() not in ("", unit.lower()) or number <= 0:
        raise ValueError(allowed)
    return Fraction(number)


def parse_percent(value: object) -> Percent:
    """`80%`, or a bare 80."""
    allowed = "expected a percentage from 0% to 100%"
    number, unit = _split(value, allowed)
    if unit not in ("", "%") or not 0 <= number <= 100:
        raise ValueError(allowed)
    return Percent(plain(number))


def parse_ratio(value: object) -> float:
    """`80%`, or a bare 0.8."""
    allowed = "expected a percentage above 0% and at most 100%, such as 80% (or the fraction 0.8)"
    number, unit = _split(value, allowed)
    ratio = number / 100 if unit == "%" else number
    if unit not in ("", "%") or not 0 < ratio <= 1:
        raise ValueError(allowed)
    return plain(ratio)


def parse_duration(value: object) -> float:
    """Seconds, from `2s`, `1h30m` or a bare number of seconds."""
    text = str(value).strip().lower()
    if re.fullmatch(r"\d{1,12}(\.\d{1,9})?", text, re.A):
        text += "s"
    if not 0 < len(text) < 100 or _DURATION_PART.sub("", text):
        raise ValueError("expected a duration such as 500ms, 2s, 5m, 1h30m or 7d")
    seconds = sum((Decimal(number) * _SECONDS[unit] for number, unit in _DURATION_PART.findall(text)), Decimal())
    if seconds > MAX_SECONDS:
        raise ValueError("expected a duration of at most ten years")
    return plain(seconds)


def parse_time(value: object) -> datetime:
    allowed = "expected an RFC 3339 time with a zone, such as 2027-01-05T15:00:00Z"
    match = _TIME.fullmatch(str(value).strip().upper())
    if not match:
        raise ValueError(allowed)
    if not match[3]:
        raise ValueError("the time has no zone: add Z for UTC, or an offset such as +02:00")
    try:
        time = datetime.fromisoformat(f"{match[1]}T{match[2]}{match[3]}").astimezone(UTC)
    except (ValueError, OverflowError) as error:
        raise ValueError(f"{error}; {allowed}") from None
    if time.year < 1970:
        raise ValueError("expected a time in 1970 or later")
    return time


def milliseconds(time: datetime) -> int:
    """Since 1970, as the ledger's arrays keep times."""
    return int(time.timestamp() * 1000)


def format_watts(watts: float) -> str:
    """To the watt, because at a limit a watt decides."""
    return f"{watts:,.0f} W" if watts == int(watts) else f"{watts:,.1f} W"


def format_time(time: datetime) -> str:
    return time.astimezone(UTC).isoformat(timespec="seconds").replace("+00:00", "Z")


def format_duration(seconds: float) -> str:
    if seconds < 60:
        return f"{round(seconds, 3):g}s"
    parts, rest = [], round(seconds)
    for unit, size in (("d", 86_400), ("h", 3600), ("m", 60), ("s", 1)):
        count, rest = divmod(rest, size)
        if count:
            parts.append(f"{count}{unit}")
    return "".join(parts)
