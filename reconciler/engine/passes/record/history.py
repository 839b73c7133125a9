"""Write the history's record of a pass."""

from datetime import timedelta

from reconciler.engine.control import whoami
from reconciler.model.ledger import Ledger
from reconciler.model.names import fold
from reconciler.model.plan import Plan
from reconciler.model.reports.history import PassRecord, RecordedActions
from reconciler.render.wording.node_ranges import fold_results, steps_of
from reconciler.state.protocol import Store

# Steering and ramps can act at every pass, and would soon push everything else out of the history.
ROUTINE_RECORDED_EVERY = timedelta(minutes=10)
MOST_DIAGNOSTICS = 200


def record_of(reached: Plan, stored: Ledger, trigger: str, took_orders: bool, store: Store) -> PassRecord | None:
    """None for a pass that changed nothing. `took_orders`: it took a hold, a pause or the like from the inbox."""
    last = next(iter(store.history(1)), None)
    news = (
        took_orders
        or bool(reached.changes or reached.moves or reached.profile_changes)
        or _outline(reached.ledger) != _outline(stored)
        or reached.compliant != (last.compliant if last else True)
    )
    if not news and not reached.actions:
        return None
    steps = steps_of(reached)
    if not news and last and reached.now - last.at < ROUTINE_RECORDED_EVERY:
        verbs = {step.verb for step in (*steps, *last.steps)}
        if (trigger == last.trigger == "ramp" and all(step.watts > 0 for step in steps)) or verbs == {"steer"}:
            return None
    return full_record(reached, trigger, steps)


def full_record(reached: Plan, trigger: str, steps: tuple[RecordedActions, ...]) -> PassRecord:
    gravest_first = sorted(reached.diagnostics, key=lambda diagnostic: not diagnostic.subject)
    errors = {found.subject: found.message for found in reached.diagnostics if found.severity == "error"}
    refused = {
        name: errors.get(name, record.reason)
        for name, record in reached.ledger.groups.items()
        if record.refused or record.status in ("rejected", "denied")
    }
    groups = {*refused, *(move.group for move in reached.moves), *(step.group for step in steps if step.group)}
    return PassRecord(
        at=reached.now,
        trigger=trigger,
        by=whoami(),
        revision=reached.site.revision,
        compliant=reached.compliant,
        changes=tuple(f"{change.op} {change.kind}/{change.name}" for change in reached.changes),
        steps=steps,
        results={result: fold(nodes) for result, nodes in fold_results(reached).items()},
        diagnostics=tuple(gravest_first[:MOST_DIAGNOSTICS]),
        moves=tuple(reached.moves),
        refused=refused,
        over=tuple(sorted(budget.name for budget in reached.budgets if not budget.compliant and not budget.implied)),
        excursions=tuple(sorted(reached.ledger.excursions)),
        external_ids={name: found for name in sorted(groups) if (found := reached.external_id(name))},
    )


def _outline(ledger: Ledger) -> object:
    groups = {name: (record.status, record.refused) for name, record in ledger.groups.items()}
    return groups, ledger.revision, ledger.excursions.keys()
