"""Turn a meter that reads above its element's limit into a temporary lower limit, and lift that again.

A budget counts caps, and a meter measures draw. So the lower limit is found by walking the ladder down until the
caps have cut into what the GPUs really draw by as much as the meter is over.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import datetime
from math import ceil

import numpy as np

from reconciler.model.diagnostics import Diagnostic, warning
from reconciler.model.layout import Ints, Mask
from reconciler.model.ledger import Excursion, Ledger
from reconciler.model.site import Site
from reconciler.model.units import format_time, format_watts
from reconciler.planner.budgets.limits_in_force import targets_in_force
from reconciler.planner.budgets.power_graph import graph_of
from reconciler.planner.inputs.plan_inputs import PlanInputs
from reconciler.planner.power.as_recorded import power_as_recorded
from reconciler.planner.power.fill import fill
from reconciler.planner.power.grants import Grants, meet_limits

# A cut aims this share of the limit under it, and power returns only into twice that, so that noise moves nothing.
MARGIN = 0.005
SECONDS_BETWEEN_CUTS = 3
# After this long, any reading that is not the very same counts as having shown the last cut.
SECONDS_FOR_A_CUT_TO_SHOW = 30
# How long a meter is given to show what was cut for a new limit, or for another meter over the same GPUs.
SECONDS_OF_LAG = 10
STEPS_BACK = 4


def declared_limits(site: Site, ledger: Ledger, now: datetime) -> dict[str, float]:
    """What each meter is compared with: its element's limit in force, leaving excursions aside."""
    graph, targets = graph_of(site), targets_in_force(site, replace(ledger, excursions={}), now)
    return {
        name: targets[name].limit if name in targets else graph.rows[row].rating for name, row in graph.row_of.items()
    }


def follow_meters(inputs: PlanInputs) -> Mapping[str, Excursion]:
    site, ledger, now = inputs.site, inputs.ledger, inputs.now
    excursions = {
        name: found
        for name, found in ledger.excursions.items()
        if name in site.elements and site.elements[name].meter and not site.elements[name].offline
    }
    if not (inputs.options.measured and inputs.options.follow_meters) or not inputs.meters:
        return excursions
    graph, limits = graph_of(site), declared_limits(site, ledger, now)
    grants: Grants | None = None
    # Children first: what is cut for a rack then counts toward its feed.
    for element in [name for name in reversed(list(site.elements)) if name in inputs.meters]:
        row, (watts, _, previous), excursion = graph.row_of[element], inputs.meters[element], excursions.get(element)
        limit = limits[element]
        if excursion and (watts is None or watts > limit):
            excursions[element] = excursion = replace(excursion, calm_since=None)
        elif excursion and watts and excursion.calm_since is None:
            # The cut has shown, so the same excess again is a new one, and not a meter that is stuck.
            excursions[element] = excursion = replace(excursion, calm_since=now, reading=watts)
        if watts is None or previous is None or not (excursion or min(watts, previous) > limit):
            continue
        if grants is None:
            grants = power_as_recorded(inputs)[0].grants
            meet_limits(grants)
        if min(watts, previous) > limit:
            shown = _cut_has_shown(inputs, excursion, watts, previous, limit)
            if shown and not _awaits_another(inputs, grants, element, watts - limit):
                excursions[element] = _cut(inputs, grants, row, excursion, min(watts, previous), limit)
        elif excursion and max(watts, previous) <= limit:
            if eased := _ease(inputs, grants, row, excursion, max(watts, previous), limit):
                excursions[element] = eased
            else:
                del excursions[element]
    return excursions


def _cut_has_shown(inputs: PlanInputs, last: Excursion | None, watts: float, previous: float, limit: float) -> bool:
    if previous - watts > (watts - limit) / 4:
        return False  # It is still on its way down.
    if last is None:
        return True
    waited = (inputs.now - last.moved_at).total_seconds()
    if waited < max(inputs.site.settings.settle, SECONDS_BETWEEN_CUTS):
        return False
    change = abs(watts - last.reading)
    return change >= abs(last.reading - limit) / 2 or (change > 0 and waited >= SECONDS_FOR_A_CUT_TO_SHOW)


def _awaits_another(inputs: PlanInputs, grants: Grants, element: str, excess: float) -> bool:
    """Whether enough was just cut from these GPUs for other meters, which this one may have yet to show."""
    budgets, row_of = grants.budgets, graph_of(inputs.site).row_of
    recent = {
        row_of[name]: other.taken
        for name, other in inputs.ledger.excursions.items()
        if name != element and name in row_of and (other.calm_since or inputs.now) >= other.moved_at
        if (inputs.now - other.moved_at).total_seconds() < SECONDS_OF_LAG
    }
    if not recent:
        return False
    shared = budgets.above(budgets.entries_for(np.flatnonzero(_under(grants, row_of[element]))))
    return sum(taken for row, taken in recent.items() if shared[row]) >= excess / 2


def _under(grants: Grants, row: int) -> Mask:
    return grants.budgets.under(np.arange(len(grants.budgets.rows)) == row)


def _load(grants: Grants, row: int, caps: Ints) -> float:
    found = grants.budgets.rows[row]
    return float((found.base + int(grants.budgets.load_of(caps)[row])) / found.scale)


def _cut(inputs: PlanInputs, grants: Grants, row: int, last: Excursion | None, watts: float, limit: float) -> Excursion:
    # When planning again in the middle of a pass, the meter has not seen that pass's writes.
    budgets, devices = grants.budgets, inputs.began
    drawn = np.where(np.isnan(devices.draw), devices.counted, np.fmin(devices.draw, devices.counted)).astype(np.int64)
    enough = _load(grants, row, drawn) - (watts - limit * (1 - MARGIN))
    lowest = np.where(_under(grants, row), grants.lowest_for_limit(), grants.caps)
    least = budgets.load_of(lowest)

    def caps_under(watts: int) -> Ints:
        budgets.ceiling[row] = budgets.rows[row].room_under(watts)
        return fill(budgets, grants.ladder, lowest, grants.caps, least)

    before = ceil(_load(grants, row, grants.caps))
    low, high = ceil(_load(grants, row, lowest)), before
    while low < high:
        middle = (low + high + 1) // 2
        if _load(grants, row, np.minimum(drawn, caps_under(middle))) <= enough:
            low = middle
        else:
            high = middle - 1
    grants.set(caps_under(low))
    if last and low >= last.limit:
        return last
    taken = before - low + (last.taken if last else 0)
    return Excursion(low, last.since if last else inputs.now, inputs.now, watts, taken=taken)


def _ease(
    inputs: PlanInputs, grants: Grants, row: int, excursion: Excursion, watts: float, limit: float
) -> Excursion | None:
    """The excursion a step further back, if one is due; None once it is over."""
    settings, now = inputs.site.settings, inputs.now
    if (now - (excursion.calm_since or now)).total_seconds() < settings.excursion_hold:
        return excursion
    unneeded = min(limit, _load(grants, row, grants.bounded(grants.ladder.request)))
    if excursion.limit >= unneeded:
        return None
    rest = unneeded - excursion.limit
    # With a meter that lags, the same headroom must not be spent twice.
    last = _step(excursion, excursion.reading, limit, rest)
    safe = watts - excursion.reading >= last / 2 or limit - watts >= rest + last
    pause = max(settings.settle, settings.excursion_hold / (12 if safe else 2))
    if (now - excursion.moved_at).total_seconds() < pause or not (step := _step(excursion, watts, limit, rest)):
        return excursion
    raised = excursion.limit + step
    return replace(excursion, limit=raised, moved_at=now, reading=watts) if raised < unneeded else None


def _step(excursion: Excursion, watts: float, limit: float, rest: float) -> int:
    """Draw rises by no more than caps do, so neither a rest that fits nor half of the headroom can overshoot."""
    most = max(excursion.taken / STEPS_BACK, MARGIN * limit)
    if limit - watts >= rest:
        return ceil(most)
    return ceil(min((limit * (1 - MARGIN) - watts) / 2, most)) if limit - watts >= 2 * MARGIN * limit else 0


def excursion_notices(inputs: PlanInputs) -> Iterator[Diagnostic]:
    for element, excursion in inputs.ledger.excursions.items():
        message = (
            f"excursion at {element} since {format_time(excursion.since)}: its meter read above its limit, "
            f"so its load is held to {format_watts(excursion.limit)}"
        )
        yield Diagnostic("warning", "excursion", message, subject=element)
        watts = inputs.meters[element].watts if element in inputs.meters else None
        overdue = (inputs.now - excursion.moved_at).total_seconds() >= SECONDS_FOR_A_CUT_TO_SHOW
        if watts == excursion.reading and overdue and excursion.calm_since is None:
            advice = f"so no more is cut; if it is stuck, `reconciler limit {element} --clear` ends the excursion"
            yield warning("meter-stuck", f"the meter of {element} has not moved since the last cut, {advice}")
    for element, reading in inputs.meters.items():
        if reading.watts is None:
            yield warning("meter-unknown", f"the meter of {element} is unknown: {reading.problem}")
