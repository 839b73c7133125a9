"""Render the output of `capacity` as text."""

from reconciler.model.reports.capacity import Capacity, CapacityOption
from reconciler.render.text.costs import cost_table
from reconciler.render.text.notes import diagnostic_lines, more_line
from reconciler.render.text.terminal import Terminal, page
from reconciler.render.wording import capacity as wording
from reconciler.render.wording.notable import gravest_first

_MOST_BUDGETS = 4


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
        *["  What it costs those already there:"] * bool(option.costs),
        *cost_table(terminal, option.costs),
    ]
