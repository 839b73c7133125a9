"""Steering follows a recorded H200's draw, where a group's GPUs peak at different times."""

from datetime import timedelta

import numpy as np
import pytest

from reconciler.model.ledger import Ledger
from reconciler.simulation.bmc.trace import demand, read_trace
from reconciler.simulation.replay.virtual_site import VirtualSite
from tests.support.needs import ROOT
from tests.support.planning.measured import STEERING, bundle
from tests.support.planning.power_sites import START, element, group, node, site_of, topology

GPUS, MAXIMUM, EVEN = 256, 700, 490
POOL = GPUS * EVEN
TICKS_A_SECOND = 10
SPECS = (
    {"DeviceModel/h200": {"flavor": "h200", "gpus": {"count": 8, "min": 200, "max": MAXIMUM}}}
    | topology([element("feed", POOL)], [node("n[01-32]", "feed", model="h200")])
    | bundle("steered", EVEN, 200, **STEERING)
    | group("pool", "n[01-32]", "steered")
)


@pytest.mark.parametrize(("interval", "speed", "goal"), [(1, 1, 0.95), (5, 0.1, 0.98)], ids=["1 s", "5 s"])
def test_meets_most_of_the_demand_of_the_h200_trace(interval, speed, goal):
    trace = read_trace(ROOT / "tests/data/h200/power-trace.csv")
    offsets = np.random.default_rng(0).uniform(0, trace.period, GPUS)
    virtual = VirtualSite(site_of(SPECS), Ledger(), START)
    virtual.run(virtual.observe())
    last_second, steered, even, best = np.zeros((TICKS_A_SECOND, GPUS)), 0, 0, 0
    for tick in range(round(trace.period / speed * TICKS_A_SECOND)):
        if tick and not tick % (interval * TICKS_A_SECOND):
            virtual.advance(START + timedelta(seconds=tick / TICKS_A_SECOND))
            assert virtual.run(virtual.observe(last_second.mean(axis=0))).compliant
            assert virtual.caps.sum() <= POOL
        wanted = np.minimum(demand(trace, offsets, tick / TICKS_A_SECOND, speed), MAXIMUM)
        last_second[tick % TICKS_A_SECOND] = drawn = np.minimum(wanted, virtual.caps)
        steered += drawn.sum()
        even += np.minimum(wanted, EVEN).sum()
        best += min(wanted.sum(), POOL)
    assert steered / best >= goal > 0.85 > even / best
