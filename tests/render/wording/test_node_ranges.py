import pytest

from reconciler.model.names import expand
from reconciler.model.reports.history import RecordedActions
from reconciler.render.wording.node_ranges import fold_actions, fold_holding, steps_of
from tests.support.planning.plans import action, fleet, plan, site

DIFFERENCES = {
    "verb": {"verb": "release"},
    "group": {"group": "prod"},
    "indexes": {"indexes": (0, 1)},
    "cpus": {"cpu": True},
    "before": {"before": 650},
    "after": {"after": 400},
    "reason": {"reason": "another"},
}


@pytest.mark.parametrize("difference", DIFFERENCES.values(), ids=DIFFERENCES)
def test_only_like_actions_fold(difference):
    actions = [action("node1"), action("node2"), action("node3", **difference), action("node4")]
    assert sorted(fold.nodes for fold in fold_actions(plan(actions=actions))) == ["node3", "node[1-2,4]"]


def test_simulated_nodes_fold_apart_from_the_others():
    folds = fold_actions(plan(site(simulated={"node2"}), actions=[action("node1"), action("node2")]))
    assert [(fold.nodes, fold.alike.simulated) for fold in folds] == [("node1", False), ("node2", True)]


def test_many_groups_that_fare_alike_share_a_line():
    actions = [action(f"node{n:03}", group=f"job{n:03}") for n in range(100)]
    (fold,) = fold_actions(plan(actions=actions))
    assert (fold.groups, fold.nodes, fold.watts) == ("job[000-099]", "node[000-099]", -160_000)


def test_folding_loses_no_node_and_no_watt():
    large = fleet(racks=40)
    net = sum(sum(each.after) - sum(each.before) for each in large.actions)
    for folded in (fold_actions(large), steps_of(large)):
        assert sorted(expand(fold.nodes for fold in folded)) == list(large.site.nodes)
        assert sum(fold.watts for fold in folded) == net


def test_steps_put_what_is_taken_first():
    actions = [
        action("node1", "apply", None, 700, 200, "idle"),
        action("node2", after=600),
        action("node3", indexes=(0,)),
    ]
    assert steps_of(plan(actions=actions)) == (
        RecordedActions("steal", "batch", "node[2-3]", 9, -1000, "rack is full"),
        RecordedActions("apply", None, "node1", 8, -4000, "idle"),
    )


@pytest.mark.parametrize(
    ("holding", "text"),
    [
        ({"n1": (0, 1), "n2": (0, 1), "n3": (5,)}, "n[1-2] GPUs 0-1; n3 GPU 5"),
        ({"n1": (0, 0, 1)}, "n1 GPUs 0-1 (3 slices)"),
        ({"n1": ()}, ""),
    ],
)
def test_holdings(holding, text):
    assert fold_holding(holding) == text
