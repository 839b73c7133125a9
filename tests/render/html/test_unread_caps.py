"""What an unread GPU is said to count as."""

from dataclasses import replace

import numpy as np
import pytest

from reconciler.model.layout import UNKNOWN
from reconciler.model.ledger import CapTable, Hardware, Ledger
from reconciler.render.html.unread_caps import counted_while_unread
from tests.support.planning.plans import NOW, plan, site

WHERE = site({"node1": ()})
JUST_NOW = int(NOW.timestamp() * 1000) - 1
LONG_AGO = JUST_NOW - int(WHERE.settings.unreachable_grace * 1000)


def ledger(**columns):
    filled = {name: np.full(8, value) for name, value in columns.items()}
    return Ledger(replace(CapTable.blank(WHERE.layout), **filled))


CASES = {
    "never read": (Ledger(), 700),
    "within the grace": (ledger(confirmed=400, unread_since=JUST_NOW), 400),
    "a raise may still land": (ledger(confirmed=400, unconfirmed=550, unread_since=JUST_NOW), 550),
    "after the grace": (ledger(confirmed=400, unread_since=LONG_AGO), 700),
    "its maximum is above its model's": (Ledger(hardware={"node1": Hardware((), ((200, 750),) * 8)}), 750),
}


@pytest.mark.parametrize(("remembered", "watts"), CASES.values(), ids=CASES)
def test_an_unread_gpu_counts_as(remembered, watts):
    given = plan(WHERE, ledger=remembered, caps=np.array([400, *[UNKNOWN] * 7]))
    assert counted_while_unread(given).tolist() == [UNKNOWN, *[watts] * 7]


def test_nothing_is_said_of_an_offline_node():
    offline = replace(WHERE, nodes={"node1": WHERE.nodes["node1"]._replace(offline=True)})
    assert set(counted_while_unread(plan(offline, caps=np.full(8, UNKNOWN))).tolist()) == {UNKNOWN}
