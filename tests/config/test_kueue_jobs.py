"""The warnings of Kueue nodes left at an idle cap, and of rules that cannot act."""

import pytest

from tests.support.command import run_json, write_config
from tests.support.planning.labs import labs, specs

BUNDLES = {
    "PolicyBundle/idle": {"limits": {"gpu": {"target": 250}}},
    "PolicyBundle/full": {"limits": {"gpu": {"target": "100%"}}},
}
BMC = {"type": "redfish", "url": "https://{node}.bmc.example.com"}
ALL = [{"policyBundle": "full"}]


def hall(bundle="idle", driver="sim", **more):
    nodes = [
        {"names": "gh[1-8]", "model": "gh200", "driver": driver, **more},
        {"names": "sliced[1-2]", "model": "gh200", "driver": "none", "mig": {"1g.24gb": 4}},
        {"names": "dgx1", "model": "dgx-h100", "driver": "sim"},
    ]
    return BUNDLES | {"Topology/hall": {"policyBundle": bundle, "nodes": nodes}}


def group(members, **more):
    return {"ResourceGroup/busy": {"members": members, "policyBundle": "full", **more}}


WARNED = {
    "no rules": (hall(), {}, "kueue-idle-caps", "the GPUs of gh[1-8] stay at 250W of 900W"),
    "no rules and no bundle": (hall("none"), {}, "kueue-idle-caps", "stay at 100W of 900W"),
    "an empty list of rules": (hall(), {"rules": []}, "kueue-idle-caps", "has no rules"),
    "a group that holds some": (hall() | group("gh[1-6]"), {}, "kueue-idle-caps", "the GPUs of gh[7-8]"),
    "a group that is not active": (hall() | group("gh[1-8]", active=False), {}, "kueue-idle-caps", "gh[1-8]"),
    "no context": (hall(driver=BMC), {"rules": ALL}, "kueue-idle-caps", "set spec.kueue.context"),
    "a rule with no bundle": (hall(), {"rules": [{"priority": 1}]}, "kueue-idle-caps", "match rules[0]"),
    "no bundle for the rest": (
        hall(),
        {"rules": [{"tenant": "vision", "policyBundle": "full"}]},
        "kueue-idle-caps",
        "match none of them",
    ),
    "a misspelt tenant": (hall("full"), {"rules": [{"tenant": "visoin"}]}, "unknown-tenant", "did you mean vision"),
    "a rule behind a wider one": (
        hall("full"),
        {"rules": [{"queue": ["a", "b"]}, {"queue": "a", "tenant": "vision"}]},
        "no-effect",
        "rules[1] never decides, because rules[0]",
    ),
}
QUIET = {
    "full caps": (hall("full"), {}),
    "power that is not managed": (hall(driver="none"), {}),
    "a group that holds them all": (hall() | group("gh[1-8]"), {}),
    "rules and a context": (hall(driver=BMC), {"rules": ALL, "context": "campus"}),
    "simulated nodes with no context": (hall(), {"rules": ALL}),
    "no bundle at all, so that a job gets the maximum": (hall("none"), {"rules": [{"priority": 1}]}),
    "a wider rule behind a narrower": (hall("full"), {"rules": [{"queue": "a"}, {"queue": ["a", "b"]}, {}]}),
}


@pytest.mark.parametrize(("changes", "kueue", "code", "words"), WARNED.values(), ids=WARNED)
def test_it_warns(changes, kueue, code, words):
    (found,) = labs(changes, **kueue).warnings
    assert found.code == code and words in found.message


@pytest.mark.parametrize(("changes", "kueue"), QUIET.values(), ids=QUIET)
def test_it_is_quiet(changes, kueue):
    assert labs(changes, **kueue).warnings == ()


def test_a_plan_shows_the_warning_with_its_place(tmp_path):
    code, result = run_json("plan", write_config(tmp_path / "site", specs(hall())))
    (found,) = [found for found in result["diagnostics"] if found["code"] == "kueue-idle-caps"]
    assert (code, found["file"], result["caps"]["gh1"]) == (0, "site.yaml", [250])
