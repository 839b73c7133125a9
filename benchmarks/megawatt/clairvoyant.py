"""The caps that do the most work in every second: an upper bound on any controller.

It knows each second's demand, writes at once, and heeds no priority, floor or step. Above the hardware minimum the
curves are concave, so buying the stretches with the most work a watt first is exactly optimal.
"""

from typing import NamedTuple

import numpy as np

from reconciler.model.layout import Floats

from .accounting import curve_of
from .cluster import MINIMUM, Band
from .draw import Demand
from .workload import Window


class _Corners(NamedTuple):
    """Between two corners, a job's speed is linear in its watts. A row for each second, and rising along it."""

    speeds: Floats
    watts: Floats
    """Above the hardware minimum, for all its GPUs together."""


def clairvoyant_caps(window: Window, budget: int) -> Floats:
    corners = {job: _corners(job.band, demand) for job, demand in window.jobs.items()}
    costs = [np.diff(corner.watts) for corner in corners.values()]
    gains = [np.diff(corner.speeds) * window.jobs[job].work[:, None] for job, corner in corners.items()]
    bought = _buy_best_first(np.hstack(costs), np.hstack(gains), window.gpus * (budget - MINIMUM))

    caps = np.full((len(window.seconds), window.gpus), float(MINIMUM))
    shares = np.hsplit(bought, np.cumsum([cost.shape[1] for cost in costs])[:-1])
    for (job, corner), share in zip(corners.items(), shares, strict=True):
        demand = window.jobs[job]
        speed = corner.speeds[:, 0] + (share * np.diff(corner.speeds)).sum(axis=1)
        working = np.flatnonzero(demand.work)
        caps[np.ix_(working, np.array(job.gpus))] = _caps_for(job.band, demand.watts, speed[:, None])[working]
    return caps


def _caps_for(band: Band, wanted: Floats, speed: Floats) -> Floats:
    """The lowest caps at which GPUs that want so many watts reach that speed."""
    watts, speeds = curve_of(band)
    caps: Floats = np.maximum(np.interp(speed * np.interp(wanted, watts, speeds), speeds, watts), MINIMUM)
    return caps


def _corners(band: Band, demand: Demand) -> _Corners:
    """All a job's GPUs are given one speed: training waits for its slowest, and inference GPUs are alike."""
    watts, speeds = curve_of(band)
    # A node's GPUs want the same, so each run of equal columns is worked out once.
    firsts = np.flatnonzero(np.diff(demand.watts, prepend=0).any(axis=0))
    wanted, counts = demand.watts[:, firsts], np.diff(firsts, append=demand.watts.shape[1])
    bends = np.interp([MINIMUM, *watts[watts > MINIMUM]], watts, speeds)
    reached = np.minimum(bends / np.interp(wanted, watts, speeds)[:, :, None], 1)
    rising = np.sort(reached.reshape(len(wanted), -1))
    above_minimum = [(_caps_for(band, wanted, speed[:, None]) - MINIMUM) @ counts for speed in rising.T]
    return _Corners(rising, np.column_stack(above_minimum))


def _buy_best_first(costs: Floats, gains: Floats, watts: int) -> Floats:
    """The share of each stretch that so many watts buy, in each second."""
    worthwhile = (costs > 0) & (gains > 0)
    order = np.argsort(-np.divide(gains, costs, out=np.zeros_like(gains), where=worthwhile), kind="stable")
    ranked = np.take_along_axis(costs * worthwhile, order, axis=1)
    spent = np.zeros_like(costs)
    np.put_along_axis(spent, order, np.clip(watts - (ranked.cumsum(axis=1) - ranked), 0, ranked), axis=1)
    return np.divide(spent, costs, out=np.zeros_like(costs), where=worthwhile)
