"""Ledgers and history records for the tests of the stores."""

from contextlib import contextmanager
from datetime import UTC, datetime

import numpy as np
import pytest

from reconciler.model.diagnostics import Origin, Refusal, warning
from reconciler.model.layout import Layout
from reconciler.model.ledger import CapTable, GroupRecord, Hardware, Hold, Ledger, Pause
from reconciler.model.reports.history import PassRecord, RecordedActions
from reconciler.model.site import Revision

NOON = datetime(2027, 1, 5, 12, 0, 0, 123456, UTC)
REVISION = Revision("3f2a" * 10, True, "Zoë <z@example.org>", "It's 100%? '); DROP TABLE x; --", NOON)


def ledger(watts=500, nodes=2, padding=0):
    """One with something in every section."""
    layout = Layout(tuple(f"node{n:05}" for n in range(nodes)), (8,) * nodes, (1,) * nodes)
    columns = [np.full(layout.size, watts + offset) for offset, _ in enumerate(CapTable.columns())]
    return Ledger(
        caps=CapTable(layout, *columns),
        groups={"batch": GroupRecord("active", {"node00000": (0, 1, 1)}, "MaxP", since=watts)},
        documents={"ResourceGroup/batch": f'{{"watts": {watts}}}' + str(watts % 10) * padding},
        revision=REVISION,
        hardware={"node00000": Hardware(("GPU-1", ""), ((200, 700),), 700, "/redfish/v1")},
        lowered_at=NOON,
        holds={"feed-a": Hold(90_000.5, NOON, "cooling \0 fault", "ops")},
        pause=Pause(NOON, "入", "ops"),
    )


def record(trigger="apply"):
    steps = (RecordedActions("steal", "batch", "node[1-2]", 16, -800, "rack-a"),)
    notes = (warning("clamped", "clamped", Origin("a.yaml", 3)),)
    return PassRecord(NOON, trigger, "ops@host", REVISION, True, ("create X/y",), steps, {"confirmed": "n1"}, notes)


@contextmanager
def refused(code, match=None):
    with pytest.raises(Refusal, match=match) as caught:
        yield caught
    assert [diagnostic.code for diagnostic in caught.value.diagnostics] == [code]
