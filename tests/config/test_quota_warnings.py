"""Guarantees that the nodes cannot honour, impossible MIG layouts, and placement fields that cannot act."""

import pytest

from reconciler.config.load import load_documents
from tests.support.command import documents, run_json, write_config
from tests.support.planning.configs import refused
from tests.support.planning.placement_sites import GPU, PARTS, START, allocation, day, groups, node, placed, topology

RACKS = topology(node("a[1-2]"), node("b[1-3]", rack="b"))
"""Ten GPUs, two on each node."""
KUEUE = {"Site/site": {"kueue": {"flavors": "h100"}}}


def load(specs):
    return load_documents(documents(PARTS | RACKS | specs), now=START)


def rack_a(**state):
    return topology(node("a[1-2]", **state), node("b[1-3]", rack="b"))


def lab(count, name="lab", **more):
    limits = {key: {GPU: {"h100": value}} for key, value in more.items() if isinstance(value, int)}
    times = {key: value.isoformat() for key, value in more.items() if key.endswith("At")}
    return {f"Allocation/{name}": allocation("lab", count, **more | limits | times)}


def sliced(mig):
    return topology(node("a1", mig=mig))


def unpowered():
    site = rack_a()
    site["Topology/site"]["elements"] = [
        {"name": "feed", "limit": 9000, "offline": True},
        {"name": "a", "limit": 9000, "parents": "feed"},
        {"name": "b", "limit": 9000},
    ]
    return site


WARNED = {
    "offline": (rack_a(offline=True) | lab(7), "guarantee-short", "only 6 of the topology's 10 are in service"),
    "cordoned": (rack_a(cordoned=True) | lab(7), "guarantee-short", "(cordoned: a[1-2])"),
    "without power": (unpowered() | lab(7), "guarantee-short", "(under an offline element: a[1-2])"),
    "a Kueue flavor": (rack_a(offline=True, driver="none") | lab(7) | KUEUE, "guarantee-short", "(offline: a[1-2])"),
    "for a while": (
        rack_a(offline=True)
        | lab(4)
        | lab(3, "spring", startsAt=day(1), expiresAt=day(2))
        | lab(3, "summer", startsAt=day(2), expiresAt=day(3)),
        "guarantee-short",
        "to 7 from 2026-06-02T00:00:00Z until 2026-06-04T00:00:00Z (lab: 4, spring: 3)",
    ),
    "seven whole GPUs in one": (sliced({"7g.80gb": 7}), "impossible-mig", "needs 49 compute units"),
    "a mix one unit too large": (sliced({"4g.40gb": 1, "2g.20gb": 2}), "impossible-mig", "needs 8 compute units"),
    "no profile": (sliced({"banana": 3}), "impossible-mig", "names banana, which is no MIG profile"),
    "no such size": (sliced({"5g.50gb": 1}), "impossible-mig", "names 5g.50gb"),
    "a part above its instance": (sliced({"4c.3g.40gb": 1}), "impossible-mig", "names 4c.3g.40gb"),
    "lending more than it has": (lab(2, lendingLimit=3), "no-effect", "lend 3 of h100, but it is guaranteed 2"),
    "lending more than it will have": (
        lab(2, lendingLimit=3) | lab(2, "extra", expiresAt=day(1)),
        "no-effect",
        "from 2026-06-02T00:00:00Z, but it is guaranteed 2",
    ),
    "borrowing what is not listed": (lab(2, borrowingLimit={GPU: {"gh200": 1}}), "no-effect", "limits gh200, which"),
    "lending what is not listed": (lab(2, lendingLimit={GPU: {"gh200": 0}}), "no-effect", "limits gh200, which"),
    "no domain is large enough": (groups(x=placed(4, within="rack")), "no-match", "more than 3 of its 4 replicas"),
    "nor among the selected": (
        groups(x=placed(5, 1, within="rack", selector={"rack": "a"})),
        "no-match",
        "more than 4 of its 5 replicas",
    ),
    "only other nodes have the label": (
        topology(node("a1"), node("g1", "gh200x1", labels={"pod": "p"})) | groups(x=placed(within="pod")),
        "no-match",
        "none of the h100 nodes",
    ),
}
QUIET = {
    "just enough is left": rack_a(offline=True, cordoned=True) | lab(6),
    "another flavor is out": topology(node("a1"), node("g1", "gh200x1", offline=True)) | lab(2),
    "the guarantee is over": rack_a(offline=True) | lab(7, expiresAt=day(0)),
    "all-balanced": sliced({"1g.10gb": 2, "2g.20gb": 1, "3g.40gb": 1}),
    "profiles with attributes": sliced({"1g.24gb+me.all": 1, "1g.24gb-me": 1, "1g.24gb.gfx": 2}),
    "compute instances": sliced({"1c.7g.80gb": 7}),
    "limits in an allocation of their own": lab(4) | lab(0, "limits", resources={}, lendingLimit=4, borrowingLimit=1),
    "a limit that has expired": lab(2, lendingLimit=3, expiresAt=day(0)),
    "a domain that just fits": groups(x=placed({"min": 6, "max": 9}, 1, within="rack")),
}
REFUSED = {
    "within": (groups(x=placed(within="rak")), "names rak, which is not a known node label (did you mean rack?)"),
    "a limit's flavor": (lab(2, borrowingLimit={GPU: {"h10": 1}}), "names h10, which is not a known flavor"),
    "more than there is, out of service or not": (rack_a(offline=True) | lab(11), "but the topology has 10"),
}


@pytest.mark.parametrize(("specs", "code", "words"), WARNED.values(), ids=WARNED)
def test_it_warns(specs, code, words):
    (found,) = (found for found in load(specs).warnings if found.code != "kueue-idle-caps")
    assert found.code == code and words in found.message


@pytest.mark.parametrize("specs", QUIET.values(), ids=QUIET)
def test_it_is_quiet(specs):
    assert load(specs).warnings == ()


@pytest.mark.parametrize(("specs", "words"), REFUSED.values(), ids=REFUSED)
def test_it_is_refused(specs, words):
    (found,) = refused(load, specs)
    assert words in found.message


@pytest.mark.parametrize("command", ["validate", "plan", "quota"])
def test_a_short_guarantee_is_shown_with_its_place(tmp_path, command):
    code, result = run_json(command, write_config(tmp_path, PARTS | rack_a(cordoned=True) | lab(7)))
    (found,) = (found for found in result["diagnostics"] if found["severity"] == "warning")
    line = (tmp_path / "site.yaml").read_text().splitlines()[found["line"] - 1]
    assert (code, found["code"]) == (0, "guarantee-short") and GPU in line
