"""Say why a group waits, and what each change of placement was for."""

from collections.abc import Iterator, Mapping

from reconciler.model.documents.group import WHOLE_GPU, Placement
from reconciler.model.ledger import GroupRecord
from reconciler.model.names import fold
from reconciler.model.plan import Move
from reconciler.planner.inputs.holdings import less
from reconciler.planner.placement.serving import greedy
from reconciler.planner.placement.serving.greedy import Obstacles
from reconciler.planner.placement.serving.request_queue import Serving
from reconciler.planner.placement.state.gpu_requests import Want


def why_waiting(serving: Serving, want: Want, obstacles: Obstacles) -> str:
    board, parts = serving.board, []
    if want in serving.preempted:
        parts.append(f"preempted for {serving.preempted[want][0].name}")
    if want.resource is None:
        if others := board.in_the_way(want, want.group.members):
            nodes = {node for other in others for node in board.holding(other)} & want.group.members.keys()
            parts.append(f"its members on {fold(nodes)} are held by {', '.join(other.name for other in others)}")
    else:
        missing, room = want.least - want.replicas(board.stock, board.holding(want)), greedy.room_for(board, want)
        placement = want.group.spec.placement
        if placement and room < missing:
            parts.append(_shortage(placement, missing, room))
            obstacles = Obstacles()
    if obstacles.rules:
        parts.append(f"constraint {', '.join(obstacles.rules)} allows it no place")
    if obstacles.budgets:
        names = [board.wiring.budgets.rows[row].name for row in obstacles.budgets]
        parts.append(f"the free GPUs are under {', '.join(names[:3])}, which cannot power them")
    if want.tenant and not serving.tally.within_guarantee(want):
        parts.append(f"it would take {want.tenant} beyond its guarantee, so it cannot reclaim")
    return "; ".join(parts) or "its GPUs are needed to mend a diversity constraint"


def _shortage(placement: Placement, missing: int, room: int) -> str:
    plural, unit = "s" * (missing > 1), "GPU" if placement.resource == WHOLE_GPU else placement.resource
    what = f"whole {placement.flavor} node{plural}" + f" of {unit}" * (unit != "GPU")
    if placement.per_replica:
        what = f"replica{plural} of {placement.per_replica} × {placement.flavor} {unit}"
    selector = ", ".join(f"{key}={value}" for key, value in placement.selector.items())
    return f"it needs {missing} more {what}{f' with {selector}' if selector else ''}, and there is room for {room}"


def moves_of(
    serving: Serving, wants: Mapping[str, Want], records: Mapping[str, GroupRecord], denied: Mapping[str, str]
) -> Iterator[Move]:
    for name, want in wants.items():
        before = records[name].gpus if name in records else {}
        after = dict(sorted(serving.board.holding(want).items()))
        if want in serving.preempted:
            winner = serving.preempted[want][0]
            whose = f"{want.tenant} is above its guarantee" if want.tenant else "it has no tenant"
            yield Move(
                "preempt",
                name,
                {},
                before,
                f"for {winner.name}, which is within the guarantee of {winner.tenant}; {whose}",
            )
            before = {}
        if name in denied and before and not after:
            yield Move("revoke", name, {}, before, denied[name])
        elif want.resource and after != before:
            gained, lost = less(after, before), less(before, after)
            if not lost:
                optional = want.replicas(serving.board.stock, after) > want.least
                yield Move(
                    "place",
                    name,
                    gained,
                    {},
                    "a diversity rule gains by it" if optional else "its placement asks for it",
                )
            elif less(lost, want.had) or (not gained and want.replicas(serving.board.stock, want.had) > want.most):
                yield Move("move", name, gained, lost, "its placement, or its nodes, changed")
            else:
                moved = "for a diversity rule, or to make room" if serving.board.mixes else "to make room for another"
                why = moved if gained else "an optional replica is no longer of use"
                yield Move("move", name, gained, lost, why)
