"""Render as text what a change would cost the groups."""

from collections.abc import Sequence

from reconciler.model.reports.group_cost import GroupCost
from reconciler.model.units import format_watts
from reconciler.render.text.notes import more_line
from reconciler.render.text.terminal import TableRow, Terminal
from reconciler.render.wording.costs import speed_change_text
from reconciler.render.wording.phrases import NO_GROUP, signed_watts

_MOST_GROUPS = 12


def cost_table(terminal: Terminal, costs: Sequence[GroupCost]) -> list[str]:
    if not costs:
        return []
    rows = [
        TableRow(
            (
                cost.group or NO_GROUP,
                "" if cost.priority is None else str(cost.priority),
                format_watts(cost.watts_before),
                format_watts(cost.watts_after),
                signed_watts(cost.watts_after - cost.watts_before),
                speed_change_text(cost),
            ),
            "yellow",
        )
        for cost in costs[:_MOST_GROUPS]
    ]
    header = ("group", "priority", "before", "after", "change", "estimated speed")
    return [
        *terminal.table(rows, "<>>>>>", header, "    "),
        *more_line(terminal, len(costs) - _MOST_GROUPS, "more group", "    "),
    ]
