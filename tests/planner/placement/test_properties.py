"""What must hold of quota and placement on random sites and edits, by counting that is not the planner's."""

from collections import Counter
from dataclasses import replace
from math import prod

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support.planning.placement_reference import World, best, score
from tests.support.planning.placement_sites import applied, planned, played, random_story, seats_of


class Outcome:
    """One plan, in the reference's terms."""

    def __init__(self, specs, now, ledger, made, earlier):
        self.specs, self.now, self.ledger, self.made = specs, now, ledger, made
        self.world = world = World(specs, now)
        self.seats = seats_of(made.groups)
        self.victims = {move.group for move in made.moves if move.kind == "preempt"}
        same = {
            name: record
            for name, record in ledger.groups.items()
            if name in world.groups and record.resource == world.resource(name)
        }
        for name, record in same.items():
            if not world.placement(name):
                members = world.members(name)
                gpus = {node: tuple(set(at) & set(members.get(node, ()))) for node, at in record.gpus.items()}
                same[name] = record._replace(gpus=gpus)
        self.before = world.surviving(seats_of(same))
        anchors = {name: record._replace(gpus=record.required) for name, record in same.items() if record.required}
        world.required = world.surviving(seats_of(anchors))
        self.kept = {name: held for name, held in self.before.items() if name not in self.victims}
        self.winners = {move.reason.split()[1].rstrip(",") for move in made.moves if move.kind == "preempt"}
        self.shrinking = any(
            world.placement(name) and world.count(name, held) > world.replicas(name)[1]
            for name, held in self.before.items()
        )
        self.unserved = [name for name in world.groups if not world.denied(name) and not world.served(name, self.seats)]
        self.constrained = any(rule.get("mode") == "constraint" for rule in world.rules.values())
        self.proven = all(each.code != "not-proven-best" for each in made.diagnostics)
        if earlier and made.ledger.placement_stamp == ledger.placement_stamp:
            self.proven = earlier.proven

    def fits(self, name, others):
        """The seats with this group served around the others, wherever that surely has the GPUs and the power."""
        world = self.world
        if not world.placement(name):
            gpus = world.members(name)
            free = not any(chips(gpus) & chips(self.made.groups[other].gpus) for other in others if other != name)
            ways = [{node: len(indexes) for node, indexes in gpus.items()}] if free else []
        else:
            mine = others.get(name, {})
            ways = world.ways(name, world.replicas(name)[0])
            ways = (held for held in ways if world.shared(name, mine, held) == world.count(name, mine))
        roomy = (seats for held in ways if world.roomy(seats := others | {name: held}))
        return (seats for seats in roomy if world.powered(seats) and world.may_follow(others, seats))


def chips(gpus):
    return {(node, index) for node, indexes in gpus.items() for index in indexes}


def outcomes(story):
    outcome = None
    for specs, now, ledger, made in played(story):
        yield (outcome := Outcome(specs, now, ledger, made, outcome))


def nothing_is_held_twice(outcome):
    world, taken = outcome.world, Counter()
    for name, group in outcome.made.groups.items():
        taken.update((node, index, world.resource(name)) for node, at in group.gpus.items() for index in at)
    for (node, index, resource), count in taken.items():
        assert index < world.hosts[node].gpus and count <= world.hosts[node].per_gpu.get(resource, 0)


def replicas_are_as_asked(outcome):
    world = outcome.world
    for name in filter(world.placement, outcome.seats):
        held, (least, most) = outcome.seats[name], world.replicas(name)
        assert all(world.suits(name, node) and units % world.size(name, node) == 0 for node, units in held.items())
        assert world.count(name, held) <= (most if world.rules else least)
        assert world.count(name, held) >= least or held == outcome.kept.get(name)


def nobody_runs_on_an_unlisted_type(outcome):
    world = outcome.world
    assert all(key in world.guarantees for key in world.used(outcome.seats) if key[0])
    denied = {name for name, group in outcome.made.groups.items() if group.status == "denied"}
    assert denied == set(filter(world.denied, world.groups))


def reports_agree_with_the_seats(outcome):
    world, made, used = outcome.world, outcome.made, outcome.world.used(outcome.seats)
    assert {tuple(quota[:3]): tuple(quota[3:6]) for quota in made.quotas} == {
        key: (count, used[key], max(0, used[key] - count)) for key, count in world.guarantees.items()
    }
    assert dict(made.diversity) == {rule: sum(world.violations(rule, outcome.seats).values()) for rule in world.rules}
    assert all(made.groups[name].reason for name in outcome.unserved)


def a_constraint_never_worsens(outcome):
    world = outcome.world
    before, released = world.broken(outcome.before), world.broken(outcome.kept)
    for (rule, item), now in world.broken(outcome.seats).items():
        # Asking for fewer replicas is a release too.
        if world.rules[rule]["bound"] == "MAX" or not outcome.shrinking:
            assert now <= max(before[rule, item], released[rule, item])


def domains_cordons_and_limits_hold(outcome):
    world = outcome.world
    assert all(len(world.domains(name, held)) < 2 for name, held in outcome.seats.items())
    assert world.may_follow(outcome.before, outcome.seats)


def required_replicas_that_are_not_movable_stay(outcome):
    world = outcome.world
    for name, held in outcome.kept.items():
        if world.placement(name) and not world.placement(name)["movable"]:
            pinned = min(world.replicas(name)[0], world.count(name, held))
            assert world.shared(name, held, outcome.seats.get(name, {})) >= pinned
            assert world.keeps_required(name, outcome.seats.get(name, {}))


def nobody_waits_beside_what_would_serve_them(outcome):
    for name in () if outcome.constrained else outcome.unserved:
        assert not any(outcome.fits(name, outcome.seats)), name


def a_guarantee_never_waits_for_borrowers(outcome):
    """Some order of releases, each of a group whose tenant is still above its guarantee, would have served it."""
    world = outcome.world

    def could_run(name, seats):
        if any(world.within(served, name) for served in outcome.fits(name, seats)):
            return True
        kinds = {key[1:] for key in world.types(name)}
        return any(
            could_run(name, {group: held for group, held in seats.items() if group != other})
            for other in seats
            if other != name
            # Members that lack only power are rejected, as anywhere.
            and (world.placement(name) or chips(world.members(name)) & chips(outcome.made.groups[other].gpus))
            and kinds & {key[1:] for key in world.types(other)}
            and (
                not world.tenant(other) or (world.tenant(other) != world.tenant(name) and world.borrowed(seats, other))
            )
        )

    for name in () if outcome.constrained or world.optional(outcome.seats) else outcome.unserved:
        assert not (world.tenant(name) and could_run(name, outcome.seats)), name


def victims_are_borrowers_and_go_for_someone_who_runs(outcome):
    world = outcome.world
    for victim in outcome.victims:
        either = (outcome.before, outcome.seats | {name: outcome.before[name] for name in outcome.victims})
        assert not world.tenant(victim) or any(world.borrowed(seats, victim) for seats in either)
    for winner in outcome.winners:
        assert world.served(winner, outcome.seats) and not world.served(winner, outcome.kept)
        seats = outcome.kept | {winner: outcome.seats[winner]}
        assert world.optional(seats) or world.within(seats, winner)


def no_victim_could_have_been_spared(outcome):
    world = outcome.world
    for name in () if outcome.constrained else outcome.victims:
        # Whoever came in without a guarantee has no claim against a victim.
        seats = {
            group: held
            if group in outcome.winners or world.within(outcome.seats, group)
            else outcome.kept.get(group, {})
            for group, held in outcome.seats.items()
        }
        seats[name] = outcome.before[name]
        mine = chips(outcome.ledger.groups[name].gpus)
        named = any(mine & chips(world.members(group)) for group in seats if group != name)
        assert named or not (world.roomy(seats) and world.powered(seats) and world.may_follow(outcome.seats, seats)), (
            name
        )


def a_second_plan_is_empty(outcome):
    second = planned(outcome.specs, applied(outcome.made), outcome.now)
    assert not second.has_changes and second.ledger.groups == outcome.made.ledger.groups


def the_stamp_hides_no_unfinished_work(outcome):
    world = outcome.world
    # A strict group is sheltered in the plan that admits it, and has power to give in the next.
    sheltered = min(world.limits.values()) < 1_000_000 and any(
        world.groups[move.group].get("strictPolicy") for move in outcome.made.moves if move.gained
    )
    if outcome.proven and not sheltered:
        second = planned(outcome.specs, replace(applied(outcome.made), placement_stamp=""), outcome.now)
        assert not second.has_changes


def a_priority_alone_moves_nothing(outcome):
    edits = {
        f"ResourceGroup/{name}": spec | {"priority": 9 - spec["priority"]}
        for name, spec in outcome.world.groups.items()
    }
    second = planned(outcome.specs | edits, applied(outcome.made), outcome.now)
    assert not second.moves and seats_of(second.groups) == outcome.seats


def the_result_equals_brute_force(outcome):
    world, kept = outcome.world, outcome.kept
    ways = prod(len(world.hosts) ** world.replicas(name)[1] for name in filter(world.placement, world.groups))
    if outcome.victims or (outcome.shrinking and outcome.constrained) or ways > 5_000 or not world.powered(kept):
        return
    tied = best(world, kept)
    # A guarantee is not kept waiting by a borrower that mends a constraint: it would only reclaim from it next time.
    if outcome.constrained and any(
        world.within(outcome.seats, name) and world.served(name, outcome.seats) and not world.served(name, tied[0])
        for name in tied[0]
    ):
        return
    found = {name: outcome.seats.get(name, {}) for name in tied[0]}
    assert score(world, kept, found) == score(world, kept, tied[0]), (found, tied[0])


PROPERTIES = (
    nothing_is_held_twice,
    replicas_are_as_asked,
    nobody_runs_on_an_unlisted_type,
    reports_agree_with_the_seats,
    a_constraint_never_worsens,
    domains_cordons_and_limits_hold,
    required_replicas_that_are_not_movable_stay,
    nobody_waits_beside_what_would_serve_them,
    a_guarantee_never_waits_for_borrowers,
    victims_are_borrowers_and_go_for_someone_who_runs,
    no_victim_could_have_been_spared,
    a_second_plan_is_empty,
    the_stamp_hides_no_unfinished_work,
    a_priority_alone_moves_nothing,
)


@pytest.mark.parametrize(
    ("small", "properties"),
    [(False, PROPERTIES), (True, (*PROPERTIES, the_result_equals_brute_force))],
    ids=["any site", "small sites"],
)
@settings(max_examples=70, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
@given(random=st.randoms(use_true_random=True))
def test_every_plan_of_a_random_story(small, properties, random):
    for outcome in outcomes(random_story(random, small=small)):
        for holds in properties:
            holds(outcome)
