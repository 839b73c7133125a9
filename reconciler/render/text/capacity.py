"""Render the output of `capacity` as text."""

from collections.abc import Sequence

from reconciler.model.reports.capacity import Capacity, CapacityOption, GroupCost
from reconciler.model.units import format_watts
from reconciler.render.text.notes import diagnostic_lines, more_line
from reconciler.render.text.terminal import TableRow, Terminal, page
from reconciler.render.wording import capacity as wording
from reconciler.render.wording.notable import gravest_first
from reconciler.render.wording.phrases import NO_GROUP, signed_watts

_MOST_BUDGETS = 4
_MOST_GROUPS = 12


def capacity_text(capacity: Capacity, *, colour: bool) -> str:
    terminal = Terminal(colour)
    return page(
        [
            [terminal.line(wording.answer(capacity), "bold"), terminal.line(wording.conditions(capacity), "dim")],
            *(_option(terminal, option) for option in capacity.options),
            diagnostic_lines(terminal, gravest_first(capacity.diagnostics)),
        ]
    )


def _option(terminal: Terminal, option: CapacityOption) -> list[str]:
    stops = [
        terminal.line(f"    {budget.name} {wording.shortfall_text(budget)}")
        for budget in option.stopped_by[:_MOST_BUDGETS]
    ]
    return [
        terminal.line(f"{wording.LEVELS[option.name].capitalize()}: {wording.new_nodes_text(option)}", "bold"),
        terminal.line(f"  {wording.MEANINGS[option.name]}", "dim"),
        "  What stops the next node:",
        *stops,
        *more_line(terminal, len(option.stopped_by) - _MOST_BUDGETS, "more budget", "    "),
        *_costs(terminal, option.costs),
    ]


def _costs(terminal: Terminal, costs: Sequence[GroupCost]) -> list[str]:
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
                wording.speed_change_text(cost),
            ),
            "yellow",
        )
        for cost in costs[:_MOST_GROUPS]
    ]
    header = ("group", "priority", "before", "after", "change", "estimated speed")
    return [
        "  What it costs those already there:",
        *terminal.table(rows, "<>>>>>", header, "    "),
        *more_line(terminal, len(costs) - _MOST_GROUPS, "more group", "    "),
    ]
