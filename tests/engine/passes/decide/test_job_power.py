"""`plan --base` shows what an edit does to a new job of each rule."""

from itertools import product
from random import Random

import pytest

from reconciler.config.load import load_documents
from reconciler.model.documents.job_rules import SlurmRule
from reconciler.model.jobs import Job
from reconciler.model.ledger import Ledger
from reconciler.planner.report.job_power import job_effects
from reconciler.planner.report.rule_pairs import rule_pairs
from tests.support.command import documents
from tests.support.planning.placement_sites import PARTS, START, node, planned, topology

URGENT = {"qos": "urgent", "policyBundle": "flex", "priority": 1}
BATCH = {"partition": ["batch", "debug"], "policyBundle": "mid", "priority": 9}
FLEX, MID = ("flex", 700, 400, 1), ("mid", 500, 300, 9)
DEFAULT = (None, 700, 200, 0)


def slurm(*rules, **settings):
    return {"Site/site": {"slurm": {"rules": list(rules)}, **settings}}


def kueue(*rules):
    return {"Site/site": {"kueue": {"flavors": "h100", "rules": list(rules)}}}


def mid_at(target, floor):
    return {"PolicyBundle/mid": {"limits": {"gpu": {"target": target, "floor": floor}}}}


def specs_with(edit):
    return PARTS | topology(node("n[1-2]")) | edit


def effects(before, after):
    return job_effects(*(load_documents(documents(specs_with(edit)), now=START) for edit in (before, after)), START)


# Before, after, and the rows that change: the jobs, and their bundle, cap, floor and priority.
CASES = {
    "a priority": (slurm(URGENT), slurm(URGENT | {"priority": 2}), [({"qos": ("urgent",)}, FLEX, (*FLEX[:3], 2))]),
    "a bundle that jobs use": (
        slurm(URGENT, BATCH),
        slurm(URGENT, BATCH) | mid_at(450, 350),
        [({"partition": ("batch", "debug")}, MID, ("mid", 450, 350, 9))],
    ),
    "the bundle of jobs that match nothing": (
        slurm(URGENT),
        slurm(URGENT, globalPolicyBundle="mid"),
        [({}, DEFAULT, ("mid", 500, 300, 0))],
    ),
    "a narrower rule": (
        slurm(BATCH),
        slurm(BATCH | {"partition": "batch"}),
        [({"partition": ("debug",)}, MID, DEFAULT)],
    ),
    "another order": (
        slurm(URGENT, BATCH),
        slurm(BATCH, URGENT),
        [({"partition": ("batch", "debug"), "qos": ("urgent",)}, FLEX, MID)],
    ),
    "the first rules for Kubernetes": (
        kueue(),
        kueue({"priorityClass": "high", "policyBundle": "mid", "priority": 9}),
        [
            ({"priority_class": ("high",)}, (None, 200, 200, None), MID),
            ({}, (None, 200, 200, None), (None, 700, 200, 2**31 - 1)),
        ],
    ),
    "a rule that never decides": (slurm(BATCH), slurm(BATCH, {"partition": "debug", "priority": 3}), []),
    "a bundle that no job uses": (slurm(URGENT), slurm(URGENT) | mid_at(450, 350), []),
    "a site without jobs": ({}, {"Site/site": {"globalPolicyBundle": "mid"}}, []),
}


@pytest.mark.parametrize(("before", "after", "expected"), CASES.values(), ids=CASES)
def test_what_changes(before, after, expected):
    found = effects(before, after)
    assert [(it.match, it.before[1:], it.after[1:]) for it in found if it.changed] == expected
    assert bool(found) == bool(expected)


def test_each_kind_of_node_gets_what_a_real_job_would_be_granted():
    halls = {
        "PolicyBundle/whole": {"limits": {"node": {"target": 1000}}},
        "Topology/more": {"policyBundle": "whole", "nodes": [{"names": "m1", "model": "h100x2", "driver": "sim"}]},
    }
    found = [it for it in effects(halls | slurm(), halls | slurm(BATCH)) if it.changed]
    job = Job(("m1", "n1"), "batch", "", "", "", START)
    caps = planned(specs_with(halls | slurm(BATCH)), Ledger(jobs={"1": job})).caps.tolist()
    assert [(it.nodes, it.after.cap) for it in found] == [("m1", caps[0]), ("n[1-2]", caps[2])]
    assert (caps[0], caps[2]) == (450, 500)


def test_the_pairs_are_those_that_trying_every_job_finds():
    def some_rules():
        def rule():
            facts = random.sample(SlurmRule.matches_on, random.randint(0, 2))
            return SlurmRule.model_validate({fact: random.sample("abc", random.randint(1, 2)) for fact in facts})

        return [rule() for _ in range(random.randint(0, 4))]

    def deciding(facts):
        job = Job((), *facts, "", START)
        return tuple(next((at for at, rule in enumerate(rules) if rule.matches(job)), None) for rules in lists)

    random = Random(1)
    for _ in range(200):
        lists = some_rules(), some_rules()
        pairs = list(rule_pairs(SlurmRule.matches_on, *lists))
        assert {pair[:2] for pair in pairs} == set(map(deciding, product("abcz", repeat=3)))
        assert all(deciding(pair.example.values()) == pair[:2] for pair in pairs)


def test_a_pull_request_shows_it_in_every_format(site):
    hostile = {"account": "<b>@all|x", "policyBundle": "flex"}
    site.commit(slurm(hostile, BATCH))
    site.commit(slurm(hostile, BATCH | {"priority": 5}), mid_at(450, 300))
    text, comment, report = (site.run("plan", "--base", "HEAD~1", output=form) for form in ("text", "markdown", "json"))

    lines = [" ".join(line.split()) for line in text.stdout.splitlines()]
    assert lines[lines.index("Power of a new job") + 2 :][:3] == [
        "Slurm: partition batch,debug rules[1] box mid 500 → 450 W 300 W 9 → 5",
        "Slurm: account <b>@all|x rules[0] box flex 700 W 400 W 0",
        "Slurm: any other none box none 700 W 200 W 0",
    ]
    assert "power changes for 1 kind of job" in lines[-1]
    assert "| mid | **500 → 450 W** | 300 W | **9 → 5** |" in comment.stdout
    assert "&lt;b&gt;@&#8203;all&#124;x" in comment.stdout
    assert report.report["jobPower"][1] == {
        "scheduler": "slurm",
        "match": {"partition": ["batch", "debug"]},
        "models": ["box"],
        "nodes": "n[01-32]",
        "changed": True,
        "before": {"rule": 1, "bundle": "mid", "cap": 500, "floor": 300, "priority": 9},
        "after": {"rule": 1, "bundle": "mid", "cap": 450, "floor": 300, "priority": 5},
    }
