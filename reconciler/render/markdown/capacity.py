"""Render the output of `capacity` as Markdown, for a pull request or a ticket."""

from collections.abc import Sequence

from reconciler.model.reports.capacity import Capacity, CapacityOption
from reconciler.model.units import format_watts
from reconciler.render.markdown.comment import Section, fit, header, name, prose, row
from reconciler.render.markdown.costs import cost_section
from reconciler.render.markdown.plan import diagnostics_section
from reconciler.render.wording import capacity as wording
from reconciler.render.wording.phrases import measured_text, speed_text

_LONGEST_SENTENCE = 2_000
_MOST_BUDGETS = 12


def capacity_markdown(capacity: Capacity) -> str:
    answer, conditions = (prose(text(capacity), _LONGEST_SENTENCE) for text in (wording.answer, wording.conditions))
    options = capacity.options
    sections = [_options(options), _stops(options), *map(_costs, options), diagnostics_section(capacity.diagnostics)]
    return fit(f"**{answer}**\n\n{conditions}", sections)


def _options(options: Sequence[CapacityOption]) -> Section:
    estimated = any(option.throughput is not None for option in options)
    lines = (
        row(
            wording.LEVELS[option.name].capitalize(),
            f"**{option.nodes:,}**",
            f"{option.gpus:,}",
            format_watts(option.gpu_watts),
            measured_text(option.node_watts),
            *([speed_text(option.throughput)] if estimated else []),
            wording.MEANINGS[option.name],
        )
        for option in options
    )
    columns = ["Nodes", "GPUs", "Each GPU", "Each node", *(["Estimated speed"] if estimated else [])]
    return Section("What fits", "option", 0, len(options), lines, header(f"<{'>' * len(columns)}<", "", *columns, ""))


def _stops(options: Sequence[CapacityOption]) -> Section:
    lines = [
        f"- {wording.LEVELS[option.name].capitalize()}: {name(budget.name)} {prose(wording.shortfall_text(budget))}"
        for option in options
        for budget in option.stopped_by[:_MOST_BUDGETS]
    ]
    return Section("What stops the next node", "budget", 1, sum(len(option.stopped_by) for option in options), lines)


def _costs(option: CapacityOption) -> Section:
    title = f"What {option.nodes:,} more {wording.LEVELS[option.name]} would cost those already there"
    return cost_section(title, option.costs, 3)
