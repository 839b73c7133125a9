"""Play a window through the real planner, second by second, with the time that its writes take to land."""

from datetime import UTC, datetime, timedelta

import numpy as np

from reconciler.model.layout import Ints
from reconciler.model.ledger import Ledger
from reconciler.simulation.replay.virtual_site import VirtualSite

from .cluster import Job
from .site_config import SETTLE, Settings, site_of
from .workload import Window

EPOCH = datetime(2027, 1, 1, tzinfo=UTC)
WRITE_SECONDS = 2
"""From the start of a pass, or the end of `settle`, until its writes are stored; as benchmarks/cuts.py measures."""


def planned_caps(window: Window, budget: int, settings: Settings) -> Ints:
    """Each GPU's cap in each second.

    A pass is due when a job starts or ends, and at each interval if groups lend. It waits until the writes of the one
    before have landed, and sees only what each GPU drew under its cap in the last second.
    """
    wanted, first = window.wanted_watts(), window.seconds.start

    def running(second: int) -> list[Job]:
        return [job for job in window.jobs if job.start <= first + second < job.end]

    jobs = running(0)
    virtual = VirtualSite(site_of(window.nodes, budget, jobs, settings), Ledger(), EPOCH)
    virtual.run(virtual.observe())
    caps = np.tile(virtual.caps, (len(wanted), 1))
    landed_at, settled_at, next_reading = 0, 0, settings.interval
    for second in range(1, len(caps)):
        if second <= landed_at:
            continue
        if (present := running(second)) != jobs:
            jobs, virtual.site = present, site_of(window.nodes, budget, present, settings)
        elif not settings.lend_after or second < next_reading:
            continue
        next_reading = (second // settings.interval + 1) * settings.interval
        virtual.advance(EPOCH + timedelta(seconds=second))
        virtual.run(virtual.observe(np.minimum(wanted[second - 1], caps[second - 1])))
        landed_at, settled_at = land(caps, virtual.caps, second, settled_at)
    return caps


def land(caps: Ints, planned: Ints, second: int, settled_at: int) -> tuple[int, int]:
    """Write a pass into `caps`: lowerings, `settle`, then raises. Returns when all have landed, and `settle` ends."""
    before, landed_at = caps[second].copy(), second
    if (planned < before).any():
        landed_at = second + WRITE_SECONDS
        caps[landed_at:], settled_at = np.minimum(planned, before), landed_at + SETTLE
    if (planned > before).any():
        landed_at = max(second, settled_at) + WRITE_SECONDS
        caps[landed_at:] = planned
    return landed_at, settled_at
