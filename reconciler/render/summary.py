"""A whole plan, or a whole site, in one line."""

from collections import Counter

from reconciler.model.layout import UNKNOWN
from reconciler.model.plan import Plan
from reconciler.render.phrases import count, move_verb, signed_watts


def plan_summary(plan: Plan, *, done: bool) -> str:
    clauses = "; ".join(filter(None, [_changes(plan), _moves(plan), _caps(plan, done=done), _profiles(plan)]))
    opening = f"{'Applied' if done else 'Plan'}: {clauses}." if clauses else "No changes."
    return f"{opening} {verdict(plan)}"


def status_summary(plan: Plan) -> str:
    layout = plan.site.layout
    active = sum(group.status == "active" for group in plan.groups.values())
    parts = [count(len(layout.nodes), "node"), count(sum(layout.gpus), "GPU"), count(active, "active group")]
    if unread := sum(plan.site.nodes[node].contacted for node in _with_unread_caps(plan)):
        parts.append(f"{count(unread, 'node')} with unread caps")
    return f"{', '.join(parts)}. {verdict(plan)}"


def verdict(plan: Plan) -> str:
    over = sum(not budget.compliant for budget in plan.budgets)
    parts = [
        f"Not compliant: {count(over, 'budget')} over {'its' if over == 1 else 'their'} limit" if over else "Compliant"
    ]
    statuses = Counter(group.status for group in plan.groups.values())
    for status in ("rejected", "denied", "waiting"):
        if statuses[status]:
            parts.append(f"{count(statuses[status], 'group')} {status}")
    if failed := sum(result != "confirmed" for result in plan.results.values()):
        parts.append(f"{count(failed, 'node')} failed")
    if errors := sum(diagnostic.severity == "error" for diagnostic in plan.diagnostics):
        parts.append(count(errors, "error"))
    if plan.ledger.pause:
        parts.append("raises are paused")
    return "; ".join(parts) + "."


def _with_unread_caps(plan: Plan) -> set[str]:
    layout = plan.site.layout
    return {layout.nodes[position] for position in set(layout.node_of[plan.caps == UNKNOWN].tolist())}


def _changes(plan: Plan) -> str:
    return count(len(plan.changes), "document change") if plan.changes else ""


def _moves(plan: Plan) -> str:
    kinds = Counter(move_verb(move, done=True) for move in plan.moves)
    return ", ".join(f"{count(number, 'group')} {kind}" for kind, number in kinds.items())


def _profiles(plan: Plan) -> str:
    gpus = sum(len(change.indexes) for change in plan.profile_changes)
    return f"workload profiles on {count(gpus, 'GPU')}" if gpus else ""


def _caps(plan: Plan, *, done: bool) -> str:
    lowered = raised = kept = taken = given = 0
    for (before, after), times in Counter((action.before, action.after) for action in plan.actions).items():
        for old, new in zip(before, after, strict=True):
            if new < old:
                lowered += times
                taken += (new - old) * times
            elif new > old:
                raised += times
                given += (new - old) * times
            else:
                kept += times
    parts = [
        lowered and f"{count(lowered, 'cap')} {'lowered' if done else 'to lower'} ({signed_watts(taken)})",
        raised and f"{count(raised, 'cap')} {'raised' if done else 'to raise'} ({signed_watts(given)})",
        kept and f"{count(kept, 'cap')} already as granted",
    ]
    return ", ".join(part for part in parts if part)
