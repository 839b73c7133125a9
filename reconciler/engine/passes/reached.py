"""Report what a pass did, where that is not all that it planned."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from reconciler.engine.write.journal import Journal
from reconciler.model.diagnostics import Diagnostic
from reconciler.model.layout import UNKNOWN, Ints
from reconciler.model.plan import Action, BudgetReport, Plan
from reconciler.planner.status import status


def finished(plan: Plan, journal: Journal) -> Plan:
    """The last plan of a pass that came to its end. Under `rampUp` its raises may be partly done."""
    layout, ledger = plan.site.layout, journal.onto(plan.ledger)
    _note_untouched(plan, journal)
    reached = replace(plan, ledger=ledger, results=dict(sorted(journal.results.items())))
    if np.array_equal(np.where(plan.caps == UNKNOWN, UNKNOWN, journal.confirmed), plan.caps) or not layout.size:
        return reached
    present = status(plan.site, ledger, journal.observed(), plan.now)
    return replace(reached, caps=present.caps, budgets=_budgets(plan, present), actions=list(_done(plan, present.caps)))


def cut_short(plan: Plan, journal: Journal, reasons: list[Diagnostic]) -> Plan:
    """The hardware as a pass left it that was stopped. Nothing was admitted, and the next pass goes on from here."""
    present = status(plan.site, journal.ledger(), journal.observed(), plan.now)
    return replace(
        present,
        ledger=journal.ledger(),
        budgets=_budgets(plan, present),
        actions=list(_done(plan, present.caps)),
        results=dict(sorted(journal.results.items())),
        diagnostics=[*reasons, *present.diagnostics],
    )


def _budgets(plan: Plan, present: Plan) -> list[BudgetReport]:
    before = {budget.name: budget.load_before for budget in plan.budgets}
    return [budget._replace(load_before=before.get(budget.name, budget.load)) for budget in present.budgets]


def _note_untouched(plan: Plan, journal: Journal) -> None:
    """A first grant that the device already had confirms unwritten, and so does `none` in a group just admitted."""
    site, layout = plan.site, plan.site.layout
    for action in plan.actions:
        if action.before == action.after:
            journal.results.setdefault(action.node, "confirmed")
    unread = np.unique(layout.node_of[plan.ledger.caps.unread_since != UNKNOWN])
    journal.note(
        (name for node in unread.tolist() if (name := layout.nodes[node]) not in journal.results), "unreachable"
    )
    for change in plan.changes:
        if change.kind == "ResourceGroup" and change.name in plan.groups:
            for node in plan.groups[change.name].gpus:
                if site.nodes[node].driver.type == "none" and not site.nodes[node].offline:
                    journal.results.setdefault(node, "confirmed")


def _done(plan: Plan, caps: Ints) -> Iterator[Action]:
    layout = plan.site.layout
    for action in plan.actions:
        slots = (layout.cpu_slots if action.cpu else layout.gpu_slots)(action.node)
        rows = [(index, was, int(caps[slots[index]])) for index, was in zip(action.indexes, action.before, strict=True)]
        if rows := [(index, was, now) for index, was, now in rows if now not in (was, UNKNOWN)]:
            indexes, before, after = zip(*rows, strict=True)
            yield action._replace(indexes=indexes, before=before, after=after)
