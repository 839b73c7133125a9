"""Stop a config edit that takes away, or stops counting, a large share of a site's watts."""

import json
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from reconciler.config.load import load_stored
from reconciler.model.diagnostics import Diagnostic, Refusal, error
from reconciler.model.documents.settings import Guard
from reconciler.model.layout import UNKNOWN, Ints, Layout, Mask
from reconciler.model.ledger import Ledger
from reconciler.model.plan import Plan
from reconciler.model.site import Site
from reconciler.model.units import format_watts
from reconciler.planner.graph import graph_of

TRAILER = "Allow-Large-Change"


def large_change(ledger: Ledger, plan: Plan, plan_for: Callable[[Site], Plan]) -> Diagnostic | None:
    """The guard is the one last applied, so that one commit cannot both lift it and pass it."""
    layout, guard = ledger.caps.layout, _guard_of(ledger)
    edited = {change.kind for change in plan.changes} - {"LoadTarget"}
    if not ledger.documents or not edited or sum(layout.gpus) < guard.min_gpus:
        return None
    before = np.maximum(ledger.caps.grant, 0)
    after = np.maximum(_on(layout, plan), 0)
    uncounted = _uncounted(plan.site, layout) & ("Topology" in edited)
    allowed = int(before.sum()) * guard.percent / 100
    if np.where(uncounted, before, np.maximum(before - after, 0)).sum() <= allowed:
        return None

    # Load targets, expiries and failed devices take watts too. What they would take without the edit is not its doing.
    try:
        unedited = _with_targets_of(load_stored(ledger.documents, now=plan.now), plan.site)
        uncounted &= ~_uncounted(unedited, layout)
        before = np.minimum(before, np.maximum(_on(layout, plan_for(unedited)), 0))
    except Refusal:
        pass
    taken = int(np.where(uncounted, before, np.maximum(before - after, 0)).sum())
    if taken <= allowed:
        return None
    share = (
        f"{format_watts(taken)}, {100 * taken / int(np.maximum(ledger.caps.grant, 0).sum()):.0f}% of the watts granted"
    )
    advice = f"pass --allow-large-change, or under watch give a commit the trailer `{TRAILER}: true`"
    return error(
        "large-change", f"this edit takes away or stops counting {share}, where {guard.percent}% is allowed; {advice}"
    )


def _guard_of(ledger: Ledger) -> Guard:
    stored = (
        json.loads(text)["spec"].get("guard", {}) for key, text in ledger.documents.items() if key.startswith("Site/")
    )
    return Guard.model_validate(next(stored, {}))


def _on(layout: Layout, plan: Plan) -> Ints:
    return plan.ledger.caps.on(layout).grant


def _uncounted(site: Site, layout: Layout) -> Mask:
    """For each slot of a layout, whether its node is under no element of this site."""
    graph = graph_of(site)
    counted = np.append(np.diff(graph.starts)[graph.wiring] > 0, False)
    return ~counted[np.array([site.layout.position.get(name, UNKNOWN) for name in layout.nodes], dtype=np.int64)][
        layout.node_of
    ]


def _with_targets_of(old: Site, new: Site) -> Site:
    return replace(
        old, targets={name: target for name, target in new.targets.items() if target.element in old.elements}
    )
