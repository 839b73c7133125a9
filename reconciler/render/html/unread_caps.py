"""Tell from the ledger what a GPU counts as in the budgets while its cap is unread."""

import numpy as np

from reconciler.model.layout import UNKNOWN, Ints
from reconciler.model.plan import Plan


def counted_while_unread(plan: Plan) -> Ints:
    """Watts for each slot of the layout. UNKNOWN for a GPU that was read, for a CPU, and on a node that is offline.

    An unread GPU counts at its last confirmed cap for `unreachableGrace`, or at a raise that may still land. After
    that, or if it was never read, it counts at its hardware maximum.
    """
    site, layout = plan.site, plan.site.layout
    unread = (plan.caps == UNKNOWN) & ~layout.is_cpu
    if not unread.any():
        return np.full(layout.size, UNKNOWN)
    maximum = np.full(layout.size, UNKNOWN)
    for position in np.unique(layout.node_of[unread]).tolist():
        node = site.nodes[layout.nodes[position]]
        if not node.offline:
            slots, hardware = layout.gpu_slots(node.name), plan.ledger.hardware.get(node.name)
            maximum[slots.start : slots.stop] = site.models[node.model].gpus.max
            for slot, (_, reported) in zip(slots, hardware.ranges if hardware else (), strict=False):
                maximum[slot] = max(maximum[slot], reported)
    table = plan.ledger.caps.on(layout)
    unread_seconds = plan.now.timestamp() - table.unread_since / 1000
    overdue = (table.unread_since != UNKNOWN) & (unread_seconds >= site.settings.unreachable_grace)
    counted = np.maximum(np.where(overdue | (table.confirmed == UNKNOWN), maximum, table.confirmed), table.unconfirmed)
    return np.where(unread & (maximum != UNKNOWN), counted, UNKNOWN)
