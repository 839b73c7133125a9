"""Move a group's watts from GPUs well under their cap to GPUs pressed against it.

The group keeps the same total of grants, and the same total of requests, each as far up its rung as the others
where its maximum allows. So when power is stolen or given back, the group's share is what it would have been unsteered.
"""

from collections.abc import Callable, Iterator

import numpy as np

from reconciler.model.diagnostics import Diagnostic, warning
from reconciler.model.layout import Floats, Ints, Mask
from reconciler.planner.budgets.power_graph import graph_of
from reconciler.planner.inputs.plan_inputs import PlanInputs
from reconciler.planner.power.claims import steerable, steering_stamp
from reconciler.planner.power.grants import Grants, give_back
from reconciler.planner.power.state import PowerState

# As shares of a GPU's maximum: it is pressed within the first of its cap, keeps the second above its draw, and is not
# written for less than the third.
PRESSED, CUSHION, DEADBAND = 0.04, 0.06, 0.04


def steer(inputs: PlanInputs, power: PowerState) -> tuple[PowerState, list[Diagnostic]]:
    """The steered state, and a warning for each group whose steering would have broken a budget."""
    if not (inputs.options.measured and inputs.options.steering) or inputs.ledger.pause:
        return power, []
    power = power.copy()
    claims, grants, devices = power.claims, power.grants, inputs.devices
    graph, budgets = graph_of(inputs.site), grants.budgets
    # Steering makes more of the granted watts be drawn, which is the last thing that an overloaded element needs.
    strained = grants.over()
    strained[[graph.row_of[element] for element in inputs.ledger.excursions]] = True
    steady = ~np.isnan(devices.draw) & (grants.caps == inputs.began.reading) & (grants.caps >= grants.ladder.floor)
    free = steady & ~(devices.fixed | devices.dead) & (grants.caps <= grants.ladder.request) & ~budgets.under(strained)
    movable = steerable(claims, devices) & claims.held & ~claims.shared & free[claims.slot]
    hungry = _pressed(grants) & (grants.caps < devices.maximum)

    diagnostics = []
    for group in np.unique(claims.group_of[movable & hungry[claims.slot]]).tolist():
        if group in power.rejections:
            continue
        places = claims.of(group).start + np.flatnonzero(movable[claims.of(group)])
        slots = claims.slot[places]
        caps = _proposal(grants, slots)
        if broken := _broken_by(grants, slots, caps):
            message = (
                f"steering of group {claims.groups[group].name} is dropped: response violates topology constraints"
            )
            diagnostics.append(warning("steering", f"{message} at {broken}"))
            caps = grants.caps[slots]
            for alike in _wired_alike(graph.wiring[devices.layout.node_of[slots]]):
                caps[alike] = _proposal(grants, slots[alike])
            if _broken_by(grants, slots, caps):
                continue
        if (caps != grants.caps[slots]).any():
            grants.steered[slots] = caps != grants.caps[slots]
            claims.request[places] = grants.ladder.request[slots] = _requests(grants, slots, caps)
            claims.steered[group] = steering_stamp(claims, devices, group)
            grants.set_some(slots, caps)
    if grants.steered.any():
        give_back(grants)
    return power, diagnostics


def _pressed(grants: Grants, slots: Ints | slice = slice(None)) -> Mask:
    devices = grants.devices
    return np.greater_equal(devices.draw[slots], grants.caps[slots] - PRESSED * devices.maximum[slots])


def _wired_alike(wiring: Ints) -> Iterator[Mask]:
    """Watts moved among nodes with the same parents change no element's load."""
    return (wiring == kind for kind in np.unique(wiring))


def _broken_by(grants: Grants, slots: Ints, caps: Ints) -> str | None:
    budgets = grants.budgets
    broken = (
        budgets.over(grants.used + budgets.load_of(caps - grants.caps[slots], budgets.entries_for(slots)))
        & ~grants.over()
    )
    return budgets.rows[int(broken.argmax())].name if broken.any() else None


def _proposal(grants: Grants, slots: Ints) -> Ints:
    caps, most, step = grants.caps[slots], grants.devices.maximum[slots], grants.ladder.step
    least, pressed = grants.down_to(grants.ladder.floor, slots), _pressed(grants, slots)
    least = np.maximum(least, np.minimum(grants.shared_minimum[slots], caps))
    draw, total, deadband = grants.devices.draw[slots], int(caps.sum()), _in_steps(DEADBAND * most.astype(float), step)
    need = np.where(pressed, most, np.clip(_in_steps(draw + CUSHION * most, step), least, caps))
    # How much a pressed GPU would use is unknown, so those that cannot all be satisfied are brought level.
    level = _highest_within(total, int(most.max()), lambda watts: np.clip(watts, least, need)) // step * step
    goal = np.clip(level, least, need)

    def cushioned(percent: int) -> Ints:
        return np.clip(_in_steps(draw * percent / 100, step), need, np.maximum(need, caps))

    # What nobody needs is left with the busiest of the others, which are the likeliest to want it next.
    percent = _highest_within(total, 100 * int(most.max() / draw.min() + 1), cushioned)
    surplus = caps - (cushioned(percent) if percent else goal)
    # A small share is rounded up to the deadband, and fewer GPUs are written. That must not be undone next pass.
    able = (surplus > 0) & (caps - goal >= deadband * (1 + pressed))
    gives = np.maximum(surplus, deadband) * able
    takes = np.minimum(np.maximum(goal - caps, deadband), most - caps) * (pressed & (caps <= level))
    moved = min(int(gives.sum()), int(takes.sum()))
    proposal: Ints = caps - _largest_first(gives, moved) + _largest_first(takes, moved)
    return proposal


def _in_steps(watts: Floats, step: int) -> Ints:
    return np.ceil(watts / step).astype(np.int64) * step


def _highest_within(total: int, high: int, caps_at: Callable[[int], Ints]) -> int:
    """The highest setting at which the caps, which rise with it, add up to no more than the total."""
    low = 0
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if caps_at(middle).sum() <= total else (low, middle - 1)
    return low


def _largest_first(amounts: Ints, total: int) -> Ints:
    """So much of the amounts, in as few writes as may be."""
    order = np.argsort(-amounts, kind="stable")
    shares = np.zeros_like(amounts)
    shares[order] = np.clip(total - (np.cumsum(amounts[order]) - amounts[order]), 0, amounts[order])
    return shares


def _requests(grants: Grants, slots: Ints, caps: Ints) -> Ints:
    """The caps, with what the group is throttled by shared out in proportion to how far each is above its floor."""
    room = grants.devices.maximum[slots] - caps
    short = min(int(grants.ladder.request[slots].sum() - caps.sum()), int(room.sum()))
    if short <= 0:
        return caps
    above: Floats = (caps - grants.ladder.floor[slots]).astype(float)
    extra = np.minimum((short * above / max(above.sum(), 1)).astype(np.int64), room)
    left, room = short - int(extra.sum()), room - extra
    even = room * left // max(int(room.sum()), 1)
    requests: Ints = caps + extra + even + _largest_first(np.minimum(room - even, 1), left - int(even.sum()))
    return requests
