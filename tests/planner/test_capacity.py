"""How many more nodes fit, checked against plans that really add them."""

from random import Random

import pytest

from reconciler.model.diagnostics import Refusal
from reconciler.planner.capacity import capacity
from tests.support.planning.power_sites import START, Operator, element, group, node, target, topology

CURVE = {"200W": "40%", "400W": "80%", "700W": "100%"}
BUNDLE = {"limits": {"gpu": {"target": 700, "floor": 400}}, "dpm": {"strategy": "proportional"}, "throughput": CURVE}


def options(operator, *elements, model="box"):
    answer = capacity(operator.plan.site, operator.cluster.ledger, START, elements, model, "flex")
    return {option.name: option for option in answer.options}, answer.diagnostics


def hall(limit=30_000, more=None):
    specs = topology(
        [element("feed", limit), element("rack", 40_000, "feed")],
        [node(f"n{at}", "rack", model="box") for at in (1, 2, 3)],
    )
    groups = group("gold", "n1") | group("bronze", "n[2-3]", priority=9)
    return Operator(specs | {"PolicyBundle/flex": BUNDLE} | groups | (more or {}))


def test_counts_at_each_level_and_says_who_pays():
    found, cautions = options(hall(), "rack")
    assert {name: (option.nodes, option.node_watts) for name, option in found.items()} == {
        "free": (1, 6600),
        "request": (2, 6600),
        "floor": (4, 4200),
    }
    assert [(stop.name, stop.spare_watts, stop.watts_a_node) for stop in found["free"].stopped_by] == [
        ("feed", 3600, 6600)
    ]
    assert found["free"].costs == cautions == ()
    assert [(cost.group, cost.watts_before, cost.watts_after) for cost in found["request"].costs] == [
        ("bronze", 11200, 8200)
    ]
    assert [(cost.group, cost.throughput_after) for cost in found["floor"].costs] == [("gold", 0.85), ("bronze", 0.8)]
    assert found["floor"].throughput == 0.8


def test_a_loss_case_stops_it():
    feeds = [element("a", 20_000), element("b", 30_000)]
    specs = topology(feeds, [node("n1", "a", "b", model="box")], surviveLossOf=["a", "b"])
    free = options(Operator(specs | group("job", "n1")), "a", "b")[0]["free"]
    assert (free.nodes, [(stop.name, stop.kind) for stop in free.stopped_by]) == (2, [("a without b", "loss")])


def test_says_what_could_mislead():
    found, cautions = options(hall(more={"ResourceGroup/bronze": None} | target(9000)), "rack")
    assert [caution.code for caution in cautions] == ["idle-gpus", "temporary-limit", "rejected-groups"]
    assert (found["floor"].nodes, found["floor"].stopped_by[0].target, found["floor"].costs) == (0, "grid", ())


def test_names_an_aggregate_limit_and_the_groups_that_are_rejected():
    limited = {"PolicyBundle/flex": BUNDLE | {"aggregate": {"limit": 14_000}}}
    cautions = options(hall(14_900, limited | group("gold", "n1", strictPolicy=True, priority=20)), "rack")[1]
    said = {caution.code: caution.message for caution in cautions}
    assert "14,000 W, which is 2 of these nodes" in said["aggregate-limit"]
    assert said["rejected-groups"].endswith("rejected today: gold")


def test_says_that_a_second_parent_is_offline():
    specs = topology([element("a", 20_000), element("b", 20_000, offline=True)], [node("n1", "a", "b", model="box")])
    found, cautions = options(Operator(specs | group("job", "n1")), "a", "b")
    assert (found["free"].nodes, [caution.code for caution in cautions]) == (2, ["parent-offline"])


def test_refuses_an_element_that_is_offline():
    specs = topology([element("a", 20_000), element("b", 30_000, offline=True)], [node("n1", "a")])
    with pytest.raises(Refusal, match="b is offline"):
        options(Operator(specs), "b")


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize(("level", "spec"), [("floor", {}), ("request", {"strictPolicy": True})])
def test_so_many_are_admitted_and_not_one_more(seed, level, spec):
    random = Random(seed)
    elements = [element(name, random.randint(30_000, 60_000)) for name in "ab"]
    elements += [
        element(name, random.randint(20_000, 50_000), "a", "b", efficiency=random.choice([1, 0.95]), staticLoad=300)
        for name in ("r1", "r2")
    ]
    nodes = [node("n1", "r1", model="box"), node("n2", "r2", model="box"), node("n3", "r1", "r2", model="hybrid")]
    survives, parents = random.choice([[], ["a", "b"], ["r2"]]), random.choice([["r1"], ["r1", "r2"], ["a"]])
    specs = group("x", "n1", random.choice(["flex", "fixed"])) | group("y", "n[2-3]", priority=3)
    specs |= topology(elements, nodes, surviveLossOf=survives)
    model = random.choice(["box", "hybrid"])
    count = options(Operator(specs), *parents, model=model)[0][level].nodes

    def admits(added):
        names = [f"new{at}" for at in range(added)]
        grown = topology(
            elements, [*nodes, *(node(name, *parents, model=model) for name in names)], surviveLossOf=survives
        )
        return Operator(specs).apply(grown | group("new", names, **spec)).statuses["new"] == "active"

    assert not count or admits(count)
    assert not admits(count + 1)
