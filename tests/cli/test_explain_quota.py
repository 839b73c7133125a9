"""`explain` for a tenant and for a diversity rule."""

import json
import socket

import pytest

from tests.support.command import write_config
from tests.support.forks.run import forking
from tests.support.planning.labs import specs
from tests.support.planning.placement_sites import GPU, PARTS, allocation, groups, named, node, placed, topology
from tests.support.services.kube import write_kubeconfig

AT = "2035-01-01T00:00:00Z"
SITE = PARTS | topology(
    node("a[1-3]"), node("b1", rack="b"), node("b2", rack="b", cordoned=True), node("g1", "gh200x1", "b", labels={})
)
SITE |= {
    "Allocation/lab": allocation("lab", 9, expiresAt="2035-01-05T00:00:00Z", borrowingLimit={GPU: {"h100": 0}}),
    "Allocation/old": allocation("lab", 1, expiresAt="2034-01-01T00:00:00Z"),
    "Allocation/next": allocation("guest", 0, startsAt="2036-01-01T00:00:00Z"),
    "GroupDiversity/mix": {"scope": "host", "partition": "job", "dimension": "h100", "limit": {"globalLimit": 2}},
    "GroupDiversity/alone": {"scope": "rack", "partition": "group", "dimension": "gpu_count", "bound": "MAX"},
    **groups(
        lab=named({"a1": [0]}, tenant="lab", externalId=7),
        wide=named({"a1": [1], "a2": [0], "a3": [0]}, tenant="lab"),
        huge=placed(5, tenant="lab", priority=3),
        visit=placed(tenant="guest"),
    ),
}


@pytest.fixture(scope="module")
def explain(tmp_path_factory):
    folder = write_config(tmp_path_factory.mktemp("site"), SITE)

    def run(name, *more, folder=folder):
        (done,) = at_once((("explain", name, folder, "--at", AT, *more), {}))
        assert (done.code, done.err) == (0, "")
        return json.loads(done.out) if "json" in more else " ".join(done.out.split())

    with forking() as at_once:
        yield run


# The name asked about, what must be said, and what must not.
TOLD = {
    "a tenant": (
        "tenant/lab",
        [
            "Allocation lab guarantees 9 nvidia.com/gpu of flavor h100, until 2035-01-05T00:00:00Z.",
            "Allocation old expired at 2034-01-01T00:00:00Z.",
            "lab nvidia.com/gpu h100 9 4 0 0 2035-01-05T00:00:00Z huge",
            "Held up waiting huge",
            "and then lab, wide will be released",
            "only 8 of the topology's 10 are in service (cordoned: b2)",
        ],
        ["visit"],
    ),
    "a group keeps a name that its tenant has too": ("lab", ["Group lab", "explain tenant/lab"], ["Quotas"]),
    "a tenant whose time has not come": (
        "guest",
        ["lets it borrow nvidia.com/gpu of flavor h100, from 2036", "No allocation of it is in force", "denied visit"],
        ["warning"],
    ),
    "a rule of at least": (
        "mix",
        [
            "each node is to have at least 2 groups holding h100",
            "It is met at 1 of 6, and its violation is 8.",
            "b1 0 2 2 short b2 0 2 2 short each node is cordoned g1 0 2 2 short each node has no h100",
            "a[2-3] 1 2 1 short wide",
        ],
        ["a1"],
    ),
    "a rule of at most": ("rule/alone", ["a a[1-3] 2 1 1 over lab,wide", "want of the label rack: g1"], ["b1"]),
}


@pytest.mark.parametrize(("name", "present", "absent"), TOLD.values(), ids=TOLD)
def test_what_is_told(explain, name, present, absent):
    text = explain(name)
    assert [words for words in present if words not in text] == [], text
    assert [words for words in absent if words in text] == [], text
    assert explain(name, "--output", "markdown") == f"```text {text} ```"


def test_json_has_a_tenants_quotas_and_groups(explain):
    found = explain("tenant/lab", "--output", "json")
    assert (found["kind"], [quota["used"] for quota in found["quotas"]]) == ("tenant", [4])
    assert [(name, group["externalId"]) for name, group in found["groups"].items()] == [
        ("lab", "7"),
        ("wide", None),
        ("huge", None),
    ]
    assert {note["code"] for note in found["diagnostics"]} == {"expiring", "guarantee-short"}


def test_json_names_the_hosts_of_a_rule(explain):
    found = explain("alone", "--output", "json")
    assert (found["kind"], found["violation"]) == ("rule", 1)
    assert found["scopeItems"] == [
        {"name": "a", "nodes": ["a1", "a2", "a3"], "limit": 1, "present": ["lab", "wide"], "violation": 1, "note": ""}
    ]


def test_use_on_a_cluster_that_cannot_be_read_is_unknown_and_says_why(explain, tmp_path):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        write_kubeconfig(tmp_path / "config", f"https://127.0.0.1:{deaf.getsockname()[1]}")
        folder = write_config(tmp_path / "site", specs(context="test", kubeconfig=str(tmp_path / "config")))
        found = explain("class", "--output", "json", folder=folder)
    assert {quota["used"] for quota in found["quotas"]} == {None}
    assert [note["severity"] for note in found["diagnostics"]] == ["error"]
