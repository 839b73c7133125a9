"""Render as Markdown what a change would cost the groups."""

from collections.abc import Sequence

from reconciler.model.reports.group_cost import GroupCost
from reconciler.model.units import format_watts
from reconciler.render.markdown.comment import Section, header, name, row
from reconciler.render.wording.costs import speed_change_text
from reconciler.render.wording.phrases import NO_GROUP, signed_watts


def cost_section(title: str, costs: Sequence[GroupCost], importance: int) -> Section:
    estimated = any(map(speed_change_text, costs))
    lines = (
        row(
            name(cost.group) if cost.group else NO_GROUP,
            "" if cost.priority is None else str(cost.priority),
            format_watts(cost.watts_before),
            format_watts(cost.watts_after),
            signed_watts(cost.watts_after - cost.watts_before),
            *([speed_change_text(cost)] if estimated else []),
        )
        for cost in costs
    )
    columns = ["Priority", "Before", "After", "Change", *(["Estimated speed"] if estimated else [])]
    return Section(title, "group", importance, len(costs), lines, header("<" + ">" * len(columns), "Group", *columns))
