"""What an unread GPU is said to count as."""

from dataclasses import replace

import numpy as np
import pytest

from reconciler.model.layout import UNKNOWN
from reconciler.model.ledger import CapTable, Hardware, Ledger
from reconciler.model.observed import Observed
from reconciler.planner.report.status import status
from reconciler.render.wording.node_ranges import counted_while_unread
from tests.support.planning.power_sites import EXAMPLE_BASE, START, node, site_of, topology

WHERE = site_of(EXAMPLE_BASE | topology([], [node("n1")]))
JUST_NOW = int(START.timestamp() * 1000) - 1
LONG_AGO = JUST_NOW - int(WHERE.settings.unreachable_grace * 1000)


def ledger(hardware=None, **columns):
    filled = {name: np.full(2, value) for name, value in columns.items()}
    return Ledger(replace(CapTable.blank(WHERE.layout), **filled), hardware=hardware or {})


CASES = {
    "it is read": (ledger(confirmed=400), UNKNOWN),
    "never read": (ledger(unread_since=JUST_NOW), 700),
    "within the grace": (ledger(confirmed=400, unread_since=JUST_NOW), 400),
    "a raise may still land": (ledger(confirmed=400, unconfirmed=550, unread_since=JUST_NOW), 550),
    "after the grace": (ledger(confirmed=400, unread_since=LONG_AGO), 700),
}


@pytest.mark.parametrize(("remembered", "watts"), CASES.values(), ids=CASES)
def test_an_unread_gpu_counts_as(remembered, watts):
    assert counted_while_unread(status(WHERE, remembered, Observed(), START)).tolist() == [watts] * 2


def test_a_maximum_above_the_models_counts():
    real = node("n1", driver={"type": "nvml", "host": "n1"})
    site = site_of(EXAMPLE_BASE | topology([], [real], policyBundle="none"))
    remembered = ledger({"n1": Hardware(("a", "b"), ((200, 750),) * 2)}, unread_since=JUST_NOW)
    assert counted_while_unread(status(site, remembered, Observed(), START)).tolist() == [750] * 2


def test_nothing_is_said_of_an_offline_node():
    offline = site_of(EXAMPLE_BASE | topology([], [node("n1", offline=True)]))
    assert counted_while_unread(status(offline, Ledger(), Observed(), START)).tolist() == [UNKNOWN] * 2
