"""`capacity` answers "how many more nodes fit?", and `plan` bears the answer out."""

import json

import pytest

from tests.support.command import BASE, write_config
from tests.support.forks.run import forking

AT = "2030-01-01T00:00:00Z"
CURVE = {"throughput": {"200W": "40%", "400W": "80%", "700W": "100%"}}
ELEMENTS = [
    {"name": "feed-a", "limit": "40kW"},
    {"name": "feed-b", "limit": "40kW"},
    {"name": "rack", "limit": "60kW", "parents": ["feed-a", "feed-b"]},
    {"name": "empty", "limit": "7kW"},
    {"name": "shut", "limit": "7kW", "offline": True},
]


def nodes(names, model="box", driver="sim"):
    return {"names": names, "model": model, "driver": driver, "parents": "rack"}


def hall(*entries):
    spec = {"policyBundle": "none", "elements": ELEMENTS, "surviveLossOf": ["feed-a", "feed-b"], "nodes": entries}
    return {"Topology/hall": spec}


# A node counts at 6,600 W at its request and 4,200 W at its floor. Either feed must carry the rack alone.
SITE = BASE | hall(nodes("n[1-4]"))
SITE |= {
    "Site/site": {"globalPolicyBundle": "flex"},
    "PolicyBundle/flex": BASE["PolicyBundle/flex"] | CURVE,
    "ResourceGroup/prod": {"members": "n[1-2]", "priority": 1},
    "ResourceGroup/batch": {"members": "n[3-4]", "priority": 9},
}


@pytest.fixture(scope="module")
def run():
    with forking() as at_once:
        yield lambda *arguments: at_once((arguments, {}))[0]


@pytest.fixture
def site(tmp_path):
    return write_config(tmp_path, SITE)


def answer(run, *arguments):
    done = run("capacity", *arguments, "--output", "json")
    assert (done.code, done.err) == (0, "")
    return json.loads(done.out)


def counts(found):
    return [found["options"][name]["nodes"] for name in ("free", "request", "floor")]


def words(text):
    return [" ".join(line.split()) for line in text.splitlines()]


def test_text_gives_the_counts_what_stops_the_next_and_the_cost(run, site):
    done = run("capacity", "rack", site, "--at", AT)
    assert (done.code, done.err) == (0, "")
    opening, free, request, floor = map(words, done.out.split("\n\n")[:4])
    assert opening == [
        "More box nodes that fit under rack: 2 for free, 3 at their request, or 5 at their floor.",
        f"With bundle flex, and the limits in force at {AT}.",
    ]
    assert free[0] == "For free: 2 nodes (16 GPUs) at 700 W a GPU and 6,600 W a node, estimated speed 100%"
    assert sorted(free[-2:]) == [
        "feed-a without feed-b has 400 W left of 40,000 W, and a node needs 6,600 W",
        "feed-b without feed-a has 400 W left of 40,000 W, and a node needs 6,600 W",
    ]
    assert request[-1] == "batch 9 11,200 W 6,400 W -4,800 W 100% → 80%"
    assert floor[0] == "At their floor: 5 nodes (40 GPUs) at 400 W a GPU and 4,200 W a node, estimated speed 80%"
    assert [path.name for path in site.iterdir()] == ["site.yaml"]


def test_json_gives_the_same(run, site):
    found = answer(run, "rack", site, "--at", AT)
    assert [found[key] for key in ("format", "at", "elements", "model", "bundle")] == [1, AT, ["rack"], "box", "flex"]
    floor = found["options"]["floor"]
    assert [floor[key] for key in ("nodes", "gpus", "gpuWatts", "nodeWatts", "throughput")] == [5, 40, 400, 4200, 0.8]
    assert min(floor["stoppedBy"], key=lambda budget: budget["name"]) == {
        "name": "feed-a without feed-b",
        "kind": "loss",
        "limit": 40_000,
        "target": None,
        "spareWatts": 2200,
        "wattsPerNode": 4200,
    }
    assert floor["costs"][-1] == {
        "group": "batch",
        "priority": 9,
        "wattsBefore": 11_200,
        "wattsAfter": 6400,
        "throughputBefore": 1,
        "throughputAfter": 0.8,
    }


def test_markdown_gives_the_same(run, site):
    lines = run("capacity", "rack", site, "--output", "markdown").out.splitlines()
    assert lines[0] == "**More box nodes that fit under rack: 2 for free, 3 at their request, or 5 at their floor.**"
    assert any(line.startswith("| At their floor | **5** | 40 | 400 W | 4,200 W | 80% |") for line in lines)
    assert "- For free: `feed-a without feed-b` has 400 W left of 40,000 W, and a node needs 6,600 W" in lines
    assert "| `batch` | 9 | 11,200 W | 6,400 W | -4,800 W | 100% → 80% |" in lines


@pytest.mark.parametrize(("option", "strict"), [("request", True), ("floor", False)])
def test_a_plan_admits_that_many_nodes_and_not_one_more(run, site, option, strict):
    run("apply", site, "--yes")
    fit = answer(run, "rack", site)["options"][option]["nodes"]

    def status_of(number):
        new = f"new[1-{number}]"
        group = {"members": new, "priority": 5, "strictPolicy": strict, "allowReprovision": True}
        write_config(site, SITE | hall(nodes("n[1-4]"), nodes(new)) | {"ResourceGroup/new": group})
        return json.loads(run("plan", site, "--allow-large-change", "-o", "json").out)["groups"]["new"]["status"]

    assert (status_of(fit), status_of(fit + 1)) == ("active", "rejected")


@pytest.mark.parametrize(
    ("asked", "expected"),
    [
        ("rack --bundle mid", [2, 4, 6]),
        ("rack --bundle none", [2, 3, 8]),
        ("rack --also-under rack", [2, 3, 5]),
        ("empty --model box", [1, 1, 1]),
        ("empty --model box --also-under rack", [2, 2, 3]),
    ],
)
def test_the_options_say_what_is_added_and_where(run, site, asked, expected):
    element, *more = asked.split()
    assert counts(answer(run, element, site, *more)) == expected


def test_a_load_target_counts_only_while_it_is_in_force(run, tmp_path):
    site = write_config(tmp_path, SITE | {"LoadTarget/heat": {"element": "rack", "limit": "30kW", "start": AT}})
    assert counts(answer(run, "rack", site, "--at", "2029-01-01T00:00:00Z")) == [2, 3, 5]
    during = answer(run, "rack", site, "--at", AT)
    assert counts(during) == [0, 2, 3]
    assert during["options"]["free"]["stoppedBy"][0]["target"] == "heat"


def test_groups_give_way_under_a_budget_that_is_exactly_full(run, tmp_path):
    site = write_config(tmp_path, SITE | {"LoadTarget/full": {"element": "rack", "limit": 26_400}})
    assert counts(answer(run, "rack", site)) == [0, 1, 2]


def test_a_hold_in_the_ledger_counts(run, site):
    run("apply", site, "--yes")
    assert run("limit", "rack", "30kW", site, "--for", "1h", "--reason", "cooling").code == 0
    assert counts(answer(run, "rack", site)) == [0, 2, 3]


def test_real_nodes_need_no_ledger_and_no_credentials(run, tmp_path):
    driver = {"type": "redfish", "url": "https://{node}.invalid", "credentials": "bmc"}
    site = write_config(tmp_path, SITE | hall(nodes("n[1-4]", driver=driver)))
    assert counts(answer(run, "rack", site)) == [2, 3, 5]


MISTAKES = {
    "rak": "no element is named rak (did you mean rack?)",
    "rack --also-under feeda": "no element is named feeda (did you mean feed-a?)",
    "rack --model bx": "no model is named bx (did you mean box?)",
    "rack --model box --bundle flx": "no bundle is named flx (did you mean flex?)",
    "feed-a": "feed-a has nodes of several models (box, gh200), so say which model to add with --model",
    "shut --model box": "shut is offline or has no live parent, so it can feed no node",
    "empty": "empty has no nodes yet, so say which model to add with --model",
}


@pytest.mark.parametrize(("asked", "message"), MISTAKES.items(), ids=MISTAKES)
def test_a_mistake_exits_1_and_says_what_was_meant(run, tmp_path, asked, message):
    site = write_config(tmp_path, SITE | hall(nodes("n[1-4]"), nodes("other", "gh200")))
    element, *more = asked.split()
    assert run("capacity", element, site, *more) == (1, "", f"error: {message}\n")
    as_json = run("capacity", element, site, *more, "--output", "json")
    assert (as_json.code, [found["message"] for found in json.loads(as_json.out)["diagnostics"]]) == (1, [message])
