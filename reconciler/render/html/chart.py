"""Draw a replay's values as SVG step charts, with axes in round numbers."""

from collections.abc import Sequence
from datetime import UTC, datetime
from math import ceil, floor, log10
from typing import NamedTuple

import numpy as np

from reconciler.model.layout import Floats

WIDTH, HEIGHT = 1000, 1000
"""The size of a chart in SVG units. The page stretches it to fit."""

_MINUTE, _HOUR, _DAY = 60, 3600, 86_400
_TIME_STEPS = (1, 5, 15, 30, *(n * _MINUTE for n in (1, 2, 5, 10, 15, 30)), *(n * _HOUR for n in (1, 2, 3, 6, 12)))


class Tick(NamedTuple):
    percent: float
    """Its position, from the left on the time axis and from the top on the power axis."""
    label: str


class Scale(NamedTuple):
    top: float
    ticks: list[Tick]


def power_scale(*series: Floats) -> Scale:
    """From zero to a little above the highest value."""
    top = 1.08 * max(1, *(float(np.nan_to_num(values).max()) for values in series))
    power = 10 ** floor(log10(top / 4))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= top / 4.5)
    unit, size = ("MW", 1e6) if top >= 2e6 else ("kW", 1e3) if top >= 2e3 else ("W", 1)
    values = (step * n for n in range(int(top / step) + 1))
    return Scale(top, [Tick(round(100 - 100 * value / top, 2), f"{value / size:g} {unit}") for value in values])


def time_ticks(passes: Sequence[datetime], most: int) -> list[Tick]:
    start, end = passes[0].timestamp(), passes[-1].timestamp()
    span = end - start
    step = next((step for step in _TIME_STEPS if step * most >= span), ceil(span / most / _DAY) * _DAY)

    def label(seconds: int) -> str:
        form = "%a %d %b" if seconds % _DAY == 0 else "%H:%M" if step >= _MINUTE else "%H:%M:%S"
        return datetime.fromtimestamp(seconds, UTC).strftime(form)

    times = range(ceil(start / step) * step, floor(end) + 1, step)
    return [Tick(round(100 * (seconds - start) / span, 2), label(seconds)) for seconds in times]


def stairs(elapsed: Floats, values: Floats, top: float, columns: int = WIDTH) -> str:
    """The SVG path of a step chart. NaN is drawn as zero, and the path is empty if every value is NaN.

    Passes that share a column keep their lowest and highest value, so that no dip or peak is lost.
    """
    if np.isnan(values).all():
        return ""
    xs = (elapsed / elapsed[-1] * columns).round().astype(int) * (WIDTH // columns)
    ys = (HEIGHT * (1 - np.nan_to_num(values) / top)).round().astype(int)
    firsts = np.flatnonzero(np.diff(xs, prepend=-1))
    lasts = np.append(firsts[1:], len(ys)) - 1
    rows = (xs[firsts], np.minimum.reduceat(ys, firsts), np.maximum.reduceat(ys, firsts), ys[lasts])
    height = int(ys[0])
    path = [f"M0 {height}"]
    for x, *visited in zip(*(row.tolist() for row in rows), strict=True):
        move = f"H{x}"
        for y in visited:
            if y != height:
                path.append(f"{move}V{y}")
                height, move = y, ""
    return "".join(path) + f"H{WIDTH}"
