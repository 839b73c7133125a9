"""An explanation as text."""

from collections import defaultdict
from collections.abc import Sequence

from reconciler.model.names import fold
from reconciler.model.reports.explanation import CapExplanation, Explanation, GroupShare
from reconciler.model.units import format_watts
from reconciler.render.text.tables import budget_table, group_table
from reconciler.render.text.terminal import TableRow, Terminal, page
from reconciler.render.wording.node_ranges import chips_text
from reconciler.render.wording.notable import is_repeat
from reconciler.render.wording.phrases import NO_GROUP, count, margin_text
from reconciler.render.wording.verdict import is_met

_MOST_AHEAD = 10
_MOST_STANDINGS = 40
_MOST_BUDGETS = 12


def explanation_text(explanation: Explanation, *, colour: bool) -> str:
    terminal = Terminal(colour)
    telling = [budget for budget in explanation.budgets if not is_repeat(budget)]
    budgets = [budget for rank, budget in enumerate(telling) if rank < _MOST_BUDGETS or not is_met(budget)]
    left_out = len(telling) - len(budgets)
    more = [terminal.line(f"  and {count(left_out, 'more budget')}", "dim")] if left_out else []
    return page(
        [
            [
                terminal.line(f"{explanation.kind.capitalize()} {explanation.name}", "bold"),
                *(terminal.line(f"  {fact}") for fact in explanation.facts),
            ],
            group_table(terminal, [(explanation.name, explanation.group)] if explanation.group else []),
            *_stories(terminal, explanation.caps),
            terminal.section("Budgets, tightest first", budget_table(terminal, budgets) + more),
            terminal.section("Who is under it", _standings(terminal, explanation.standings, _MOST_STANDINGS, "  ")),
        ]
    )


def _stories(terminal: Terminal, stories: Sequence[CapExplanation]) -> list[list[str]]:
    """Caps that differ only by the last step of a fill are told once, under all their titles."""
    titles: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for story in stories:
        title = f"{fold(story.nodes)} {chips_text(story.indexes, cpu=story.cpu)}: {format_watts(story.grant)}"
        titles[tuple(_story(terminal, story))].append(terminal.line(title, "bold"))
    return [[*found, *told] for told, found in titles.items()]


def _story(terminal: Terminal, story: CapExplanation) -> list[str]:
    rows = [
        TableRow(("group", story.group or NO_GROUP)),
        TableRow(("request", format_watts(story.request))),
        TableRow(("floor", format_watts(story.floor))),
    ]
    if story.present != story.grant:
        rows.append(
            TableRow(("device has", "unread" if story.present is None else format_watts(story.present)), "yellow")
        )
    rows += (TableRow((source.policy, f"{source.value}, from {source.origin}")) for source in story.sources)
    if budget := story.binding:
        limit = format_watts(budget.limit) + (f" (set by {budget.target})" if budget.target else "")
        standing = f"{budget.name}: {format_watts(budget.load)} of {limit}, {margin_text(budget)}"
        rows.append(TableRow(("bound by", standing), "yellow"))
    lines = [terminal.line(f"  {story.why}"), *terminal.table(rows, "<<")]
    if story.ahead:
        lines += ["  ahead of it:", *_standings(terminal, story.ahead, _MOST_AHEAD, "    ")]
    return lines


def _standings(terminal: Terminal, standings: Sequence[GroupShare], most: int, indent: str) -> list[str]:
    rows = [
        TableRow(
            (
                standing.group or NO_GROUP,
                "" if standing.priority is None else str(standing.priority),
                format_watts(standing.requested_watts),
                format_watts(standing.granted_watts),
                "" if standing.eligible else "not eligible: cannot be lowered",
            )
        )
        for standing in standings[:most]
    ]
    lines = terminal.table(rows, "<>>><", ("group", "priority", "requested", "granted", ""), indent)
    if len(standings) > most:
        lines.append(terminal.line(f"{indent}and {count(len(standings) - most, 'more group')}", "dim"))
    return lines
