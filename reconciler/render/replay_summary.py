"""Sum a rehearsal up: each budget and group in a line, as text or JSON."""

import json
from typing import NamedTuple

import numpy as np

from reconciler.model.reports.replay import BudgetSeries, GroupSeries, Replay
from reconciler.model.units import format_duration, format_time, format_watts, plain
from reconciler.render.json import FORMAT, diagnostic_object
from reconciler.render.text.terminal import TableRow, Terminal, page
from reconciler.render.wording.phrases import count

_ROWS = 8


class BudgetSummary(NamedTuple):
    course: BudgetSeries
    lowest_limit: float
    peak_load: float
    least_spare: float
    seconds_over: float


class GroupSummary(NamedTuple):
    course: GroupSeries
    requested: float
    lowest_grant: float
    seconds_throttled: float
    withheld: float
    """Kilowatt-hours requested and not granted."""


def budget_summaries(rehearsal: Replay) -> list[BudgetSummary]:
    """Those that were over first, then those whose limit moved, then the fullest."""

    def concern(course: BudgetSeries) -> tuple[bool, bool, float]:
        steady = np.nanmin(course.limit) == np.nanmax(course.limit)
        return not course.over.any(), steady, -np.nanmax(course.load / np.maximum(course.limit, 1))

    return [
        BudgetSummary(
            course,
            _number(np.nanmin(course.limit)),
            _number(np.nanmax(course.load)),
            _number(np.nanmin(course.limit - course.load)),
            _number(rehearsal.lasting[course.over].sum()),
        )
        for course in sorted(rehearsal.budgets, key=concern)
    ]


def group_summaries(rehearsal: Replay) -> list[GroupSummary]:
    """Those that lose most first."""
    summaries = [
        GroupSummary(
            course,
            _number(course.requested.max()),
            _number(course.granted.min()),
            _number(rehearsal.lasting[course.granted < course.requested].sum()),
            _number((course.requested - course.granted).clip(0) @ rehearsal.lasting / 3.6e6),
        )
        for course in rehearsal.groups
    ]
    return sorted(summaries, key=lambda group: (-group.withheld, group.course.priority, group.course.name))


def _number(value: float) -> float:
    return plain(round(float(value), 3))


def verdict(rehearsal: Replay) -> str:
    if rehearsal.compliant:
        return "Compliant throughout"
    over = np.any([budget.over for budget in rehearsal.budgets], axis=0)
    first = format_time(rehearsal.passes[int(over.argmax())])
    seconds = rehearsal.lasting[over].sum()
    return f"Not compliant for {format_duration(seconds)}, first at {first}" if seconds else f"Not compliant at {first}"


def basis(rehearsal: Replay) -> str:
    start, end = (format_time(rehearsal.passes[at]) for at in (0, -1))
    origin = "the ledger as it is now" if rehearsal.from_ledger else "a simulated first apply"
    demand = "with demand from a trace" if rehearsal.traced else "with no trace, so nothing is measured or steered"
    return f"{start} to {end}, from {origin}, {demand}"


def replay_text(rehearsal: Replay, report: str, *, colour: bool) -> str:
    terminal = Terminal(colour)

    def table(title: str, rows: list[TableRow], *header: str) -> list[str]:
        more = [terminal.line(f"  and {len(rows) - _ROWS:,} more", "dim")] if len(rows) > _ROWS else []
        return terminal.section(title, terminal.table(rows[:_ROWS], "<>>>>", header) + more)

    def lasting(seconds: float) -> str:
        return format_duration(seconds) if seconds else ""

    budgets = [
        TableRow(
            (course.name, *map(format_watts, watts), lasting(seconds)),
            "red" if course.over.any() else "plain",
        )
        for course, *watts, seconds in budget_summaries(rehearsal)
    ]
    groups = [
        TableRow((course.name, str(course.priority), format_watts(requested), format_watts(lowest), lasting(seconds)))
        for course, requested, lowest, seconds, _ in group_summaries(rehearsal)
        if seconds
    ]
    errors = [
        terminal.line(f"  {format_time(at)}  {what.message}")
        for at, what in rehearsal.happenings
        if what.severity == "error"
    ]
    done = f"{verdict(rehearsal)}. {count(rehearsal.writes, 'write')}. The report is {report}"
    return page(
        [
            [terminal.line(basis(rehearsal), "dim")],
            table("Budgets", budgets, "budget", "lowest limit", "peak load", "least spare", "over for"),
            table("Throttled", groups, "group", "priority", "requested", "lowest grant", "for"),
            terminal.section("First errors" if len(errors) > _ROWS else "Errors", errors[:_ROWS]),
            [terminal.line(done, "green" if rehearsal.compliant else "red")],
        ]
    )


def replay_json(rehearsal: Replay, report: str) -> str:
    revision = rehearsal.site.revision
    summary = {
        "format": FORMAT,
        "revision": revision.commit if revision else None,
        "compliant": rehearsal.compliant,
        "from": format_time(rehearsal.passes[0]),
        "to": format_time(rehearsal.passes[-1]),
        "passes": len(rehearsal.passes),
        "writes": rehearsal.writes,
        "report": report,
        "budgets": [
            {
                "name": budget.course.name,
                "lowestLimit": budget.lowest_limit,
                "peakLoad": budget.peak_load,
                "leastSpare": budget.least_spare,
                "secondsOver": budget.seconds_over,
                "compliant": not budget.course.over.any(),
            }
            for budget in budget_summaries(rehearsal)
        ],
        "groups": {
            group.course.name: {
                "priority": group.course.priority,
                "requestedWatts": group.requested,
                "lowestGrantedWatts": group.lowest_grant,
                "secondsThrottled": group.seconds_throttled,
                "withheldKilowattHours": group.withheld,
            }
            for group in group_summaries(rehearsal)
        },
        "diagnostics": [{"at": format_time(at), **diagnostic_object(what)} for at, what in rehearsal.happenings],
    }
    return json.dumps(summary) + "\n"
