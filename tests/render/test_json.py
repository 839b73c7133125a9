import json
from dataclasses import replace
from datetime import timedelta

import numpy as np
import pytest

from reconciler.model.diagnostics import Origin, error, warning
from reconciler.model.layout import UNKNOWN
from reconciler.model.ledger import Clocks, Hold, Ledger, PendingTarget
from reconciler.model.plan import BudgetReport, Change, DiversityReport, GroupReport, QuotaReport
from reconciler.model.reports.health import Health
from reconciler.render.json import failure_json, history_json, plan_json, quota_json, refused_plan_json, validation_json
from reconciler.render.metrics import metrics_text
from tests.support.planning.plans import ASSESSED, NOW, REVISION, action, budget, group, plan, saying, site

CONTRACT = {
    "format": 1,
    "revision": REVISION.commit,
    "compliant": True,
    "changes": [
        {
            "kind": "ResourceGroup",
            "name": "batch",
            "op": "update",
            "patch": [{"op": "replace", "path": "/spec/priority", "value": 20}],
        }
    ],
    "actions": [
        {
            "verb": "steal",
            "group": "batch",
            "node": "node005",
            "gpus": [0, 1],
            "before": [700, 700],
            "after": [500, 500],
            "reason": "rack is full",
        }
    ],
    "results": {"node005": "confirmed"},
    "caps": {"node005": [500] * 8},
    "groups": {
        "batch": {
            "status": "active",
            "bundle": "MaxP",
            "priority": 20,
            "gpus": {"node005": [0, 1]},
            "requestedWatts": 1400,
            "grantedWatts": 1000,
        }
    },
    "budgets": [
        {"name": "rack-a", "limit": 40000, "load": 39800, "uncappedLoad": 40800, "target": None, "compliant": True}
    ],
    "quotas": [
        {"tenant": "lab", "resource": "nvidia.com/gpu", "flavor": "gh200", "guaranteed": 2, "used": 3, "borrowed": 1}
    ],
    "diversity": [{"name": "mix", "violation": 0}],
    "diagnostics": [{"severity": "error", "code": "unknown-key", "message": "no", "file": "batch.yaml", "line": 7}],
}


def cut_to(got, shape):
    """Without the keys that were added to the contract's."""
    if isinstance(shape, dict):
        return {key: cut_to(got[key], value) for key, value in shape.items()}
    return [cut_to(*pair) for pair in zip(got, shape, strict=True)] if isinstance(shape, list) else got


def test_a_plan_has_the_shape_of_the_contract_with_whole_watts_as_integers():
    example = plan(
        site({"node005": ()}, revision=REVISION),
        caps=np.full(8, 500),
        changes=[Change("ResourceGroup", "batch", "update", CONTRACT["changes"][0]["patch"])],
        actions=[action("node005", indexes=(0, 1))],
        results={"node005": "confirmed"},
        groups={"batch": GroupReport("active", "MaxP", 20, {"node005": (0, 1)}, 1400, 1000)},
        budgets=[BudgetReport("rack-a", "element", 40000.0, np.float64(39800), 0.0, 40800.0, np.True_)],
        quotas=[QuotaReport("lab", "nvidia.com/gpu", "gh200", 2, 3, 1)],
        diversity=[DiversityReport("mix", 0)],
        diagnostics=[error("unknown-key", "no", Origin("batch.yaml", 7))],
    )
    assert json.dumps(cut_to(json.loads(plan_json(example)), CONTRACT)) == json.dumps(CONTRACT)


@pytest.mark.parametrize(
    ("render", "compliant"),
    [
        pytest.param(failure_json, False, id="failure"),
        pytest.param(lambda said: validation_json(site(), said), True, id="validation"),
        pytest.param(lambda said: quota_json(plan(diagnostics=said)), True, id="quota"),
    ],
)
def test_every_key_is_always_there(render, compliant):
    got = json.loads(render([warning("odd", "look")]))
    empty = {key: type(value)() for key, value in CONTRACT.items()}
    said = [{"severity": "warning", "code": "odd", "message": "look", "file": None, "line": None}]
    want = empty | {"format": 1, "revision": None, "compliant": compliant, "diagnostics": said}
    assert {key: got[key] for key in CONTRACT} == want


def verdict_of(printed):
    got = json.loads(printed)
    keys = ("compliant", "verdict", "verdictReason", "oldestReadingSeconds", "doubtfulNodes", "cannotEnforce")
    return [*(got[key] for key in keys), [budget["verdict"] for budget in got["budgets"]]]


def test_the_verdict_stands_beside_the_arithmetic_and_a_plan_has_none():
    unknown, lost = ASSESSED["unknown"], ASSESSED["over and cannot enforce"]
    assert verdict_of(plan_json(unknown)) == [
        True,
        "unknown",
        unknown.assessment.reason,
        95,
        ["node4"],
        None,
        ["unknown"],
    ]
    assert verdict_of(plan_json(lost))[-2:] == ["the database does not answer", ["over"]]
    assert verdict_of(plan_json(plan(budgets=[budget()]))) == [True, None, None, None, [], None, [None]]


def test_a_failure_claims_nothing_even_with_a_plan_that_would_fit():
    refused = refused_plan_json(plan(actions=[action("node1")], budgets=[budget()]))
    assert verdict_of(failure_json([]))[:2] == verdict_of(refused)[:2] == [False, "unknown"]
    assert len(json.loads(refused)["actions"]) == 1


def test_only_holds_in_force_are_listed_and_counted():
    minutes = {"running": 10, "ended": -1, "ended by the store's clock": 1, "kept": -1}
    ledger = Ledger(holds={name: Hold(500, NOW + timedelta(minutes=left), "", "") for name, left in minutes.items()})
    given = plan(ledger=replace(ledger, clocks=Clocks(120, frozenset({"hold:kept"}))))
    assert [hold["element"] for hold in json.loads(plan_json(given))["holds"]] == ["running", "kept"]
    assert b"\nreconciler_holds 2.0\n" in metrics_text(given, Health())


def test_pending_targets_are_listed():
    given = plan(ledger=Ledger(pending_targets={"peak": PendingTarget("rack", 500.0, NOW, measured=True)}))
    assert json.loads(plan_json(given))["pendingTargets"] == [
        {
            "name": "peak",
            "element": "rack",
            "limit": 500,
            "basis": "measured",
            "begins": "2026-06-01T00:00:00Z",
            "end": None,
        }
    ]


def test_an_action_on_cpus_has_no_gpus():
    (got,) = json.loads(plan_json(plan(actions=[action("node1", indexes=(0, 1), cpu=True)])))["actions"]
    assert got["cpus"] == [0, 1]
    assert "gpus" not in got


def test_what_is_unknown_is_null():
    unread = plan(
        site({"node1": ()}),
        caps=np.array([UNKNOWN, *[700] * 7]),
        budgets=[budget(load=900.25, measured=float("nan"))],
        groups={"batch": group()},
    )
    got = json.loads(plan_json(unread))
    assert got["caps"] == {"node1": [None, *[700] * 7]}
    assert (got["budgets"][0]["load"], got["budgets"][0]["measured"]) == (900.25, None)
    assert got["groups"]["batch"]["measuredWatts"] is None


def test_any_text_comes_back_whole_and_none_reaches_the_terminal():
    text = "é\x1b[2J\x7f\x9b\u202e\n\ud800"
    loud, history = saying(text)
    for printed in (plan_json(loud), quota_json(loud), history_json(history)):
        assert printed.isascii()
        assert printed.removesuffix("\n").isprintable()
    got = json.loads(plan_json(loud))
    assert got["pause"]["reason"] == got["holds"][0]["element"] == got["moves"][0]["group"] == text
    assert json.loads(history_json(history))["passes"][0]["author"] == text
