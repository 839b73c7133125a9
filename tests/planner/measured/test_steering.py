"""Steering, with the real planner on a virtual clock."""

from dataclasses import replace
from math import nan
from random import Random

import numpy as np
import pytest

from reconciler.model.jobs import Job
from reconciler.model.ledger import Pause
from reconciler.model.observed import ChipReading, NodeReading
from tests.support.planning.measured import METER, STEERING, Watched, bundle
from tests.support.planning.power_sites import START, element, feed, group, node, target, topology

BUNDLES = bundle("steered", 500, 250, **STEERING) | bundle("plain", 500, 250)
EVEN = {"n1": [500, 500], "n2": [500, 500]}
STEERED = {"n1": [700, 700], "n2": [300, 300]}


def lopsided(more=None, **spec):
    """Two GPUs that want all they can get, and two that idle."""
    site = Watched(BUNDLES | feed(9000) | group("job", "n[1-2]", "steered", **spec) | (more or {}))
    site.demand = {"n2": 120}
    return site


def test_moves_watts_to_the_pressed_in_one_pass_and_then_rests():
    site = lopsided().run(1)
    assert site.caps == STEERED
    assert {action.verb for action in site.plan.actions} == {"steer"}
    assert site.plan.groups["job"][4:6] == (2000, 2000)
    assert not site.offline_plan().has_changes
    assert not site.run(1).plan.has_changes
    assert site.apply().caps == STEERED


def test_follows_demand_that_changes_sides():
    site = lopsided().run(2)
    site.demand = {"n1": 120}
    assert site.run(2).caps == {"n1": [300, 300], "n2": [700, 700]}


def test_levels_gpus_that_are_all_pressed():
    site = lopsided().run(2)
    site.demand = {}
    assert site.run(3).caps == EVEN


@pytest.mark.parametrize("hungry", [1, 63])
def test_acts_where_each_share_would_be_under_the_deadband(hungry):
    site = Watched(BUNDLES | feed(99_000, 8, "box") | group("job", "n[1-8]", "steered"))
    wanted = np.where(np.arange(64) < hungry, 700, 120).reshape(8, 8)
    site.demand = {f"n{at + 1}": watts for at, watts in enumerate(wanted)}
    assert site.run(2).virtual.caps[:hungry].sum() - 500 * hungry == {1: 200, 63: 250}[hungry]
    writes = site.virtual.writes
    assert site.run(20).virtual.writes == writes


def test_noise_stays_within_the_deadband():
    site, random = Watched(BUNDLES | feed(9000) | group("job", "n[1-2]", "steered")), Random(0)
    for count in range(100):
        site.demand = {"n2": [380 + random.uniform(-6, 6) for _ in range(2)]}
        if count == 3:
            writes = site.virtual.writes
        site.run(1)
    assert site.caps["n1"][0] > 500
    assert site.virtual.writes == writes


@pytest.mark.parametrize(
    ("more", "spec", "expected"),
    [
        pytest.param(bundle("steered", 500, 420, **STEERING), {}, ([580, 580], [420, 420]), id="floors"),
        pytest.param({}, {"sharedGpuMinimum": 400}, ([600, 600], [400, 400]), id="sharedGpuMinimum"),
        pytest.param(feed(1600), {}, ([550, 550], [250, 250]), id="the watts granted, not those requested"),
        pytest.param({}, {"dpmEnable": False}, ([500, 500], [500, 500]), id="no dpmEnable"),
        pytest.param({}, {"sharedGpuEnable": False}, ([500, 500], [500, 500]), id="no shared pool"),
        pytest.param({}, {"gpuLimits": {"n2": [500, 450]}}, ([500, 500], [500, 450]), id="gpuLimits"),
    ],
)
def test_stays_within(more, spec, expected):
    site = lopsided(more, **spec).run(5)
    assert tuple(site.caps.values()) == expected
    assert not site.offline_plan().has_changes


def test_steers_the_members_that_gpu_limits_leave_out():
    site = lopsided(feed(9000, 3) | group("job", "n[1-3]", "steered", gpuLimits={"n3": [450, 550]})).run(3)
    assert site.caps == STEERED | {"n3": [450, 550]}


@pytest.mark.parametrize(
    "edit",
    [
        pytest.param(bundle("steered", 500, 250, steering={"enabled": False}), id="off"),
        pytest.param(group("job", "n[1-2]", "plain"), id="another bundle"),
        pytest.param(group("job", "n[1-2]", "steered", dpmEnable=False), id="no dpmEnable"),
        pytest.param(group("job", "n[1-2]", "steered", sharedGpuEnable=False), id="no shared pool"),
    ],
)
@pytest.mark.parametrize(("limit", "even"), [(9000, 500), (2000, 500), (1600, 400)])
def test_returns_to_the_bundle(edit, limit, even):
    site = lopsided(feed(limit)).run(2).edit(edit)
    assert site.caps == site.run(3).caps == {"n1": [even] * 2, "n2": [even] * 2}


def test_drops_a_proposal_that_a_rack_cannot_carry():
    elements = [element("a", 1000), element("b", 9000)]
    site = lopsided(topology(elements, [node("n1", "a"), node("n2", "b")])).run(1)
    assert site.caps == EVEN
    assert "response violates topology constraints at a" in site.said("steering")[0]
    site.demand = {"n1": [700, 120], "n2": 120}
    assert site.run(1).caps == {"n1": [700, 300], "n2": [500, 500]}


@pytest.mark.parametrize("draw", [nan, 0, 5000])
def test_leaves_a_gpu_of_unknown_draw_alone(draw):
    virtual = lopsided().virtual
    virtual.run(virtual.observe(np.array([500, draw, 120, draw])))
    assert virtual.caps.tolist() == [700, 500, 300, 500]


def test_rests_during_a_pause_and_under_an_excursion():
    paused = lopsided()
    paused.virtual.ledger = replace(paused.virtual.ledger, pause=Pause(START, "repairs", "ops"))
    assert paused.run(3).caps == EVEN

    site = lopsided(topology([element("feed", 2000, meter=METER)], [node("n[1-2]", "feed")]))
    site.demand, site.hidden["feed"] = {}, 190
    cut = site.run(3).caps
    site.demand = {"n2": 120}
    assert site.run(10).caps == cut != EVEN


@pytest.mark.parametrize("dpm", [{"strategy": "proportional"}, None], ids=["eligible", "not eligible"])
def test_the_pool_holds_when_a_gpu_that_gave_cannot_be_read(dpm):
    site = lopsided(bundle("steered", 500, 250, dpm=dpm, **STEERING)).run(2)
    observed = site.virtual.observe()
    made = site.virtual.run(replace(observed, nodes=observed.nodes | {"n2": NodeReading((ChipReading("", None),) * 2)}))
    assert made.compliant
    assert site.caps == {"n1": [500, 500], "n2": [300, 300]}


@pytest.mark.parametrize("priority", [4, 5, 6])
@pytest.mark.parametrize(
    "limits",
    [(16_000, 14_000, 11_000, 8000, 14_000, 18_000), (15_000, 14_500, 13_000, 17_000, 12_000, 15_500)],
    ids=["from its request", "back and forth"],
)
def test_is_stolen_from_and_given_back_as_its_unsteered_twin(limits, priority):
    def twins(name):
        specs = BUNDLES | feed(20_000, 4, "box") | group("job", "n[1-2]", name, priority=priority)
        site = Watched(specs | group("other", "n[3-4]", "plain", priority=5))
        site.demand = {"n2": 120}
        return site.run(2)

    steered, plain = twins("steered"), twins("plain")
    for limit in (*limits, 20_000):
        for site in (steered, plain):
            site.edit(target(limit + 2000))
            assert not site.offline_plan().has_changes
        # Caps land on steps, so shares agree to a step a GPU.
        assert steered.granted("job") == pytest.approx(plain.granted("job"), abs=160), limit
        assert steered.granted("other") == pytest.approx(plain.granted("other"), abs=160), limit
        steered.run(2)
    assert steered.caps["n1"] == [700] * 8


def test_a_newcomer_takes_as_much_from_it_as_from_its_twin():
    specs = BUNDLES | feed(19_000, 5, "box") | group("job", "n[1-2]", "steered") | group("twin", "n[3-4]", "plain")
    site = Watched(specs)
    site.demand = {"n2": 120}
    site.run(2).edit(group("new", "n5", "plain"))
    assert site.granted("job") == pytest.approx(site.granted("twin"), abs=160)
    assert site.granted("new") == pytest.approx(site.granted("twin") / 2, abs=80)


def random_site(random):
    racks = [element(name, random.randint(2200, 4500), "feed", efficiency=random.choice([1, 0.95])) for name in "ab"]
    nodes = [
        node(f"n{at}", *random.choice(["a", "b", "ab"]), model=random.choice(["pair", "hybrid"])) for at in range(6)
    ]
    specs = topology([element("feed", random.randint(5000, 8000)), *racks], nodes)
    return specs | bundle("plain", 600, 300) | bundle("steered", random.choice([450, 555, 700]), 250, **STEERING)


def random_edit(random):
    name, members = random.choice([("x", ["n0", "n1", "n2"]), ("y", ["n3", "n4"]), ("z", ["n5"])])
    more = random.choice(
        [{}, {}, {"sharedGpuMinimum": 330}, {"gpuLimits": {members[0]: [400, 450]}}, {"active": False}]
    )
    edited = group(name, members, random.choice(["steered"] * 3 + ["plain"]), priority=random.randint(0, 1), **more)
    return random.choice([edited, target(random.randint(3500, 8000), random.choice(["feed", "feed", "a"]))])


@pytest.mark.parametrize("seed", range(15))
def test_what_must_hold_survives_steering(seed):
    random = Random(seed)
    site = Watched(random_site(random) | group("x", "n[0-2]", "steered") | group("y", "n[3-4]", "steered"))
    for _ in range(10):
        totals = {name: report.granted_watts for name, report in site.edit(random_edit(random)).plan.groups.items()}
        assert not site.offline_plan().has_changes
        over = {budget.name: budget.load for budget in site.plan.budgets if not budget.compliant}
        site.demand = {f"n{at}": [random.choice([120, 350, 700]) for _ in range(2)] for at in range(6)}
        table = site.run(1).virtual.ledger.caps
        assert all(budget.compliant or budget.load <= over[budget.name] for budget in site.plan.budgets)
        assert all(site.granted(name) >= watts for name, watts in totals.items())
        assert (table.grant >= np.minimum(site.before.caps.grant, table.floor)).all()
        assert (table.grant <= table.request).all()
        # A second plan that is empty has also found no idle watt that a throttled GPU could use.
        assert not site.offline_plan().has_changes
        if site.plan.groups["x"].status == "active" and not any(g.reason for g in site.plan.groups.values()):
            caps, spec = site.caps, site.specs["ResourceGroup/x"]
            assert site.edit({"ResourceGroup/x": spec | {"priority": random.randint(0, 2)}}).caps == caps


def test_a_job_that_shared_a_node_leaves_the_requests_as_they_were():
    site = lopsided({"Site/site": {"globalPolicyBundle": "MaxP"}}).run(1)
    for jobs in ({"7": Job(("n2",), "", "", "", "", START)}, {}):
        site.virtual.ledger = replace(site.virtual.ledger, jobs=jobs)
        assert site.run(2).plan.compliant
    assert (site.caps, site.plan.groups["job"].requested_watts) == (STEERED, 2000)
