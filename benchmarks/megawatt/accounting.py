"""Turn caps into work, by the built-in curves."""

from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

import numpy as np

from reconciler.model.documents.throughput import points_of
from reconciler.model.layout import Floats, Ints
from reconciler.model.speed_curve import speed_curve

from .cluster import BANDS, GPUS_A_NODE, MAXIMUM, Band
from .workload import Window


class Tally(NamedTuple):
    """Of the seconds that are counted. Work is in GPU-seconds at full speed."""

    done: dict[Band, float]
    possible: dict[Band, float]
    """With no caps."""
    writes: int
    gpu_minutes: float

    @property
    def work(self) -> float:
        """As a share of what is possible."""
        return sum(self.done.values()) / sum(self.possible.values())

    @property
    def writes_a_gpu_minute(self) -> float:
        return self.writes / self.gpu_minutes

    def slowdown(self, band: Band) -> float:
        return max(1 - self.done[band] / self.possible[band], 0) if self.possible[band] else 0


@cache
def curve_of(band: Band) -> tuple[Floats, Floats]:
    """The watts and the speeds of its points. The percentages stand for whole watts: 28.6% was measured at 200 W."""
    curve, _ = speed_curve(points_of(band.curve), MAXIMUM)
    return np.array(curve.watts, float).round(), np.array(curve.speeds, float)


def job_speed(band: Band, wanted: Floats, caps: Floats | Ints) -> Floats:
    """In each second. `wanted` and `caps` have a row for each second and a column for each of the job's GPUs."""
    speeds = np.interp(np.minimum(wanted, caps), *curve_of(band)) / np.interp(wanted, *curve_of(band))
    speed: Floats = speeds.min(axis=1) if band.synchronous else speeds.mean(axis=1)
    return speed


def tally(window: Window, caps: Floats | Ints) -> Tally:
    """`caps` has a row for each of the window's seconds. Each change of a GPU's cap is one write."""
    counted = slice(window.warm_up, None)
    done, possible = dict.fromkeys(BANDS, 0.0), dict.fromkeys(BANDS, 0.0)
    for job, demand in window.jobs.items():
        work = demand.work[counted]
        done[job.band] += float(work @ job_speed(job.band, demand.watts[counted], caps[counted, job.gpus]))
        possible[job.band] += float(work.sum())
    writes = np.count_nonzero(np.diff(caps, axis=0, prepend=caps[:1])[counted])
    return Tally(done, possible, int(writes), caps[counted].size / 60)


def total(tallies: Iterable[Tally]) -> Tally:
    done, possible, writes, gpu_minutes = zip(*tallies, strict=True)
    return Tally(
        {band: sum(part[band] for part in done) for band in BANDS},
        {band: sum(part[band] for part in possible) for band in BANDS},
        sum(writes),
        sum(gpu_minutes),
    )


def more_gpus(budget: int, overhead: int) -> float:
    """How many more nodes a supply carries at so many watts a GPU than at their maximum, as a share."""
    return (overhead + GPUS_A_NODE * MAXIMUM) / (overhead + GPUS_A_NODE * budget) - 1
