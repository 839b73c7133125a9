"""Build plans by hand, to test what renders them."""

from datetime import UTC, datetime, timedelta

import numpy as np

from reconciler.drivers.passive_settings import NoDriverSettings, SimSettings
from reconciler.model.diagnostics import Diagnostic
from reconciler.model.documents.device import DeviceModelSpec
from reconciler.model.documents.settings import SiteSpec
from reconciler.model.documents.topology import Element
from reconciler.model.layout import UNKNOWN
from reconciler.model.ledger import Hold, Ledger, Pause, PendingTarget
from reconciler.model.plan import (
    Action,
    BudgetReport,
    Change,
    DiversityReport,
    Event,
    GroupReport,
    Move,
    Plan,
    ProfileChange,
    QuotaReport,
)
from reconciler.model.reports.history import PassRecord, RecordedActions
from reconciler.model.reports.verdict import Assessment
from reconciler.model.site import Node, Revision, Site

NOW = datetime(2026, 6, 1, tzinfo=UTC)
ALL = tuple(range(8))
REVISION = Revision("3f2a" * 10, author="ops", subject="Raise prod")

_BOX = DeviceModelSpec.model_validate({"flavor": "h100", "gpus": {"count": 8, "min": 200, "max": 700}})
_SIM, _NONE = SimSettings(type="sim"), NoDriverSettings(type="none")


def site(nodes=None, elements=None, *, simulated=(), survive=(), documents=None, revision=None):
    """`nodes` and `elements` map each name to its parents."""
    nodes = {f"node{n}": ("rack",) for n in range(1, 5)} if nodes is None else nodes
    elements = {"rack": ()} if elements is None else elements
    return Site(
        settings=SiteSpec(),
        models={"box": _BOX},
        bundles={},
        topologies={"hall": None},
        elements={name: Element.model_construct(name=name, limit=1, parents=up) for name, up in elements.items()},
        survive_loss_of=tuple(survive),
        nodes={
            name: Node(name, "box", "hall", _SIM if name in simulated else _NONE, up, {}, {}, False)
            for name, up in sorted(nodes.items())
        },
        groups={},
        targets={},
        allocations={},
        diversity={},
        documents=documents or {},
        revision=revision,
    )


def plan(where=None, **fields):
    where = where or site()
    defaults = {"ledger": Ledger(), "caps": np.full(where.layout.size, 700), "groups": {}, "budgets": ()}
    return Plan(site=where, now=NOW, counted=np.full(where.layout.size, 700), **(defaults | fields))


def action(node, verb="steal", group="batch", before=700, after=500, reason="rack is full", indexes=ALL, cpu=False):
    return Action(verb, group, node, cpu, indexes, (before,) * len(indexes), (after,) * len(indexes), reason)


def budget(name="rack", load=900, limit=1000, kind="element", before=None, **fields):
    element, _, lost = name.partition(" without ") if kind in ("element", "loss") else ("", "", "")
    fields = {"element": element, "lost": lost} | fields
    return BudgetReport(name, kind, limit, load, load if before is None else before, load, load <= limit, **fields)


def group(status="active", nodes=("node1",), priority=0, requested=5600, granted=5600, **fields):
    return GroupReport(status, "flex", priority, dict.fromkeys(nodes, ALL), requested, granted, **fields)


def _assessed(assessment, rack_verdict, measured=None, unread=False):
    return plan(
        caps=np.repeat([500, 500, 500, UNKNOWN if unread else 500], 8),
        groups={"batch": group(nodes=[f"node{n}" for n in range(1, 5)], requested=22_400, granted=16_000)},
        budgets=[budget("rack", 40_000, 44_000, measured=measured, verdict=rack_verdict)],
        assessment=assessment,
    )


_WITHIN, _LOST = "every budget is within its limit", "the database does not answer"
_MAY_BE_OVER, _METER = "rack would be over with node4 at its maximum", "rack draws 52,000 W of 44,000 W"
# In every one the plan's arithmetic is compliant, so only the verdict tells them apart.
ASSESSED = {
    "compliant": _assessed(Assessment("compliant", _WITHIN, 2.2), "compliant"),
    "doubtful": _assessed(Assessment("compliant", _WITHIN, 2.2, ("node4",)), "compliant", unread=True),
    "unknown": _assessed(Assessment("unknown", _MAY_BE_OVER, 95, ("node4",)), "unknown", unread=True),
    "over": _assessed(Assessment("over", _METER, 0.04), "over", measured=52_000),
    "cannot enforce": _assessed(Assessment("unknown", _LOST, 12, (), _LOST), "compliant"),
    "over and cannot enforce": _assessed(Assessment("over", _METER, 12, (), _LOST), "over", measured=52_000),
}


def saying(text):
    """A plan and a history with this text wherever a user or a device can put text."""
    revision = Revision("3f2a" * 10, True, text, text)
    diagnostics = (Diagnostic("error", "rejected", text, text, 3),)
    elements = {text: (), "other": (), "rack": (text, "other")}
    loud = plan(
        site({text: ("rack",)}, elements, survive=[text], revision=revision),
        ledger=Ledger(
            holds={text: Hold(500, NOW + timedelta(hours=1), text, text)},
            pause=Pause(NOW, text, text),
            pending_targets={text: PendingTarget(text, 500)},
        ),
        groups={text: group("waiting", [text], reason=f"{text}!", tenant=text)._replace(bundle=text)},
        budgets=[
            budget(text, 1100, target=text, verdict="over"),
            budget(),
            budget(f"rack without {text}", 1200, kind="loss"),
        ],
        changes=[Change(text, text, "update", [{"op": "replace", "path": f"/{text}", "value": text}])],
        actions=[action(text, group=text, reason=text)],
        profile_changes=[ProfileChange(text, text, ALL, (text,))],
        moves=[Move("move", text, {text: ALL}, {text: (0,)}, text)],
        quotas=[QuotaReport(text, text, text, 1, 2, 1, (text,), NOW)],
        diversity=[DiversityReport(text, 1)],
        upcoming=[Event(NOW, "target-start", text, text)],
        diagnostics=diagnostics,
        results={text: "refused"},
        assessment=Assessment("over", f"{text} is over", 2, (text,), f"{text} is lost"),
    )
    step = RecordedActions("steal", text, text, 8, -1600, text)
    return loud, [PassRecord(NOW, text, text, revision, False, (text,), (step,), {"refused": text}, diagnostics, 1)]


def fleet(racks=1250, over=()):
    """Eight nodes a rack and 25 racks a row, on two feeds. Each group of four nodes has a cap of its own."""
    rows = {f"row{r:02}": ("feed-a", "feed-b") for r in range(-(-racks // 25))}
    shelves = {f"rack{r:04}": (f"row{r // 25:02}",) for r in range(racks)}
    nodes = {f"node{n:05}": (f"rack{n // 8:04}",) for n in range(racks * 8)}
    where = site(nodes, {"feed-a": (), "feed-b": ()} | rows | shelves, survive=("feed-a", "feed-b"), revision=REVISION)
    names = list(nodes)
    members = {f"job{g:04}": names[g * 4 : g * 4 + 4] for g in range(racks * 2)}
    caps = {name: 400 + g * 7 % 30 * 10 for g, name in enumerate(members)}
    budgets = [budget(feed, racks * 21_000, racks * 50_000) for feed in ("feed-a", "feed-b")]
    for pair in ("feed-a without feed-b", "feed-b without feed-a"):
        budgets.append(budget(pair, racks * 42_000, racks * 50_000, "loss"))
    budgets += [budget(row, 900_000 + r * 7919 % 200_000, 1_200_000, measured=800_000.5) for r, row in enumerate(rows)]
    for r, rack in enumerate(shelves):
        load = 50_400 if rack in over else 35_000 + r * 7919 % 15_000
        budgets.append(budget(rack, load, 50_000, before=52_800))
    return plan(
        where,
        caps=np.repeat(list(caps.values()), 32),
        groups={name: group("active", own, caps[name] % 3, 22_400, caps[name] * 32) for name, own in members.items()},
        budgets=budgets,
        changes=[Change("ResourceGroup", name, "create", []) for name in members],
        actions=[
            action(node, group=name, after=caps[name], reason=f"{nodes[node][0]} is full, so {name} gives way")
            for name, own in members.items()
            for node in own
        ],
        upcoming=[Event(NOW + timedelta(hours=5), "target-start", "peak", "limits feed-a to 20,000,000 W")],
    )
