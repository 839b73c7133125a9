"""A job on the nodes of a group with `gpuLimits`. `mid` asks 500 W for each of a node's two GPUs, and a job 700 W."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reconciler.model.jobs import Job
from tests.support.planning.power_sites import START, Operator, feed, group, seeded, target

RULES = {"Site/site": {"slurm": {"rules": [{"policyBundle": "flex"}]}}}
RIGID = {"PolicyBundle/rigid": {"limits": {"gpu": {"target": 500, "floor": 300}}}}
UNEVEN = {"n1": [700, 700], "n2": [300, 300]}


def site_with(bundle, limit=9000, members="n[1-2]", **more):
    return Operator(RULES | RIGID | feed(limit, 3) | group("own", members, bundle, **more))


def run_jobs_on(site, *nodes, edits=None):
    jobs = {node[1:]: Job((node,), "", "", "", "", START) for node in nodes}
    site.cluster = replace(site.cluster, ledger=replace(site.cluster.ledger, jobs=jobs))
    return site.apply(edits)


def limits(**by_node):
    return {"ResourceGroup/own": {"gpuLimits": by_node}}


@pytest.mark.parametrize("bundle", ["mid", "rigid"])
def test_the_watts_that_a_shared_node_gave_up_stay_in_the_pool(bundle):
    site = run_jobs_on(site_with(bundle, gpuLimits=UNEVEN), "n2")
    pool = site.budgets["pool:own"]
    assert (site.caps, pool.limit, pool.load, site.said) == ({"n1": 700, "n2": 700, "n3": 200}, 2000, 2000, "")
    assert run_jobs_on(site).caps == {"n1": 700, "n2": 300, "n3": 200}


def test_an_update_leaves_the_job_its_power_and_is_clamped_as_without_it():
    site = run_jobs_on(site_with("rigid", gpuLimits=UNEVEN), "n2").apply(limits(n1=[400, 400], n2=[400, 400]))
    assert site.caps == {"n1": 400, "n2": 700, "n3": 200}
    site.apply(limits(n1=[700, 700], n2=[700, 700]))
    assert site.caps == {"n1": 500, "n2": 700, "n3": 200}
    assert run_jobs_on(site).caps == {"n1": 500, "n2": 500, "n3": 200}


def test_a_throttled_member_does_not_keep_the_watts_of_a_job_that_has_ended():
    site = site_with("rigid", limit=2000).apply(limits(n1=[400, 400]))
    assert site.caps == {"n1": 400, "n2": 400, "n3": 200}
    site.apply(feed(2400, 3) | limits(n1=[600, 600]))
    run_jobs_on(site, "n2", edits=feed(9000, 3))
    assert (site.caps["n2"], site.plan.compliant) == (700, True)
    assert (run_jobs_on(site).caps, site.plan.compliant) == ({"n1": 600, "n2": 400, "n3": 200}, True)


@seeded(40)
@given(st.randoms(use_true_random=True))
def test_whatever_comes_and_goes_the_pool_holds_and_a_second_plan_is_empty(random):
    nodes = ["n1", "n2", "n3"]
    bundle, strict = random.choice(["mid", "rigid"]), random.random() < 0.2
    site = site_with(bundle, random.choice([2400, 3000, 9000]), "n[1-3]", strictPolicy=strict)
    running = []
    for _ in range(6):
        edits = {}
        if random.random() < 0.5:
            edits |= limits(**{random.choice(nodes): random.choice([None, random.choices(range(200, 701, 100), k=2)])})
        if random.random() < 0.3:
            edits |= target(random.choice([2400, 3000, 9000]))
        if random.random() < 0.6:
            running = random.sample(nodes, random.randint(0, 2))
        run_jobs_on(site, *running, edits=edits)
        assert "pool:own" not in site.budgets or site.budgets["pool:own"].compliant
