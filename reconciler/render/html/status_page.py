"""Render the status page as one HTML file that loads nothing and runs no script."""

from collections.abc import Sequence
from datetime import timedelta
from functools import cache

from jinja2 import Template

from reconciler.model.layout import UNKNOWN
from reconciler.model.names import fold
from reconciler.model.plan import GroupReport, Plan
from reconciler.model.reports.history import PassRecord
from reconciler.model.reports.verdict import Verdict
from reconciler.model.units import format_watts
from reconciler.render.html.element_tree import power_tree
from reconciler.render.html.templating import page_template, stylesheet
from reconciler.render.wording import phrases
from reconciler.render.wording.node_ranges import counted_while_unread, fold_caps, fold_holding
from reconciler.render.wording.notable import (
    by_priority,
    fullness,
    gravest_first,
    is_throttled,
    tightest,
    tightest_first,
)
from reconciler.render.wording.summary import troubles
from reconciler.render.wording.verdict import (
    HEADLINES,
    is_over_by_meter,
    limit_on_caps,
    prediction,
    reading_age,
    shown_verdict,
)

_BUDGETS_SHOWN = 4
_GROUPS_SHOWN = 24
_PASSES_SHOWN = 15
_VERDICT_CLASSES: dict[Verdict, str] = {"compliant": "good", "unknown": "warn", "over": "bad"}


def status_page(plan: Plan, history: Sequence[PassRecord], *, refresh: int | None = None, dry_run: bool = False) -> str:
    """`refresh` is the number of seconds after which a browser loads the page again.

    With `dry_run`, the caps and budgets are what would be reached, and the verdict is of the devices as they are.
    """
    groups = by_priority(plan)
    shown = {name for name, _ in sorted(groups, key=lambda item: _group_rank(item[1]))[:_GROUPS_SHOWN]}
    active = [group for _, group in groups if group.status == "active"]
    draws = [watts for node in plan.draw.values() for watts in node if watts is not None]
    headline = HEADLINES[plan.assessment.verdict] if plan.assessment else prediction(plan)
    caps, counted = plan.caps[~plan.site.layout.is_cpu], counted_while_unread(plan)
    return _template().render(
        plan=plan,
        refresh=refresh,
        dry_run=dry_run,
        assessment=plan.assessment,
        headline=headline,
        title=f"Not enforcing · {headline}" if plan.assessment and plan.assessment.cannot_enforce else headline,
        troubles=troubles(plan),
        simulation=phrases.simulation_note(plan.site),
        diagnostics=gravest_first(plan.diagnostics),
        gpus=sum(plan.site.layout.gpus),
        provisioned=int(caps.clip(0).sum()),
        unread=counted[counted != UNKNOWN].tolist(),
        draws=draws,
        measured=bool(draws) or any(budget.measured is not None for budget in plan.budgets),
        active=active,
        lent=sum(group.lent_watts for group in active),
        estimated=any(group.throughput is not None for _, group in groups),
        tightest=tightest(plan.budgets, _BUDGETS_SHOWN),
        tree=power_tree(plan),
        aggregates=tightest_first(budget for budget in plan.budgets if budget.kind == "aggregate"),
        groups=[item for item in groups if item[0] in shown],
        other_groups=[item for item in groups if item[0] not in shown],
        caps=fold_caps(plan),
        passes=sorted(history, key=lambda record: record.number, reverse=True)[:_PASSES_SHOWN],
    )


def starting_page(reason: str, *, refresh: int, dry_run: bool = False) -> str:
    """Stands in for the status page until the first pass has ended. `reason` says what that pass is waiting for."""
    return _starting_template().render(
        title="Starting", headline=HEADLINES["unknown"], reason=reason, refresh=refresh, dry_run=dry_run
    )


def _group_rank(group: GroupReport) -> int:
    if group.status in ("rejected", "denied") or (group.status == "active" and group.reason):
        return 0
    if group.status == "waiting" or is_throttled(group):
        return 1
    if group.lent_watts or group.borrowed_watts:
        return 2
    return 3 if group.status == "active" else 4


def _bar_width(part: float, whole: float) -> int:
    """In whole percent, since the stylesheet has one class for each."""
    return min(max(round(100 * part / whole), 0), 100) if whole > 0 else 100 * (part > 0)


def _percent(share: float) -> str:
    """Never rounds to 100%, because one watt separates a limit that is met from one that is not."""
    if share > 9.99:
        return "over 999%"
    if share != 1 and round(share, 2) == 1:
        return f"{min(share, 0.999) if share < 1 else max(share, 1.001):.1%}"
    return f"{share:.0%}"


def _rounded_watts(watts: float) -> str:
    for unit, size in (("MW", 1e6), ("kW", 1e3)):
        if watts >= size:
            return f"{watts / size:,.{1 if size < 1e6 else 2}f} {unit}"
    return format_watts(round(watts))


def _rounded_duration(span: timedelta) -> str:
    seconds = span.total_seconds()
    for unit, size in (("day", 86_400), ("hour", 3600), ("minute", 60)):
        if seconds >= 2 * size:
            return phrases.count(round(seconds / size), unit)
    return phrases.count(round(seconds), "second")


@cache
def _starting_template() -> Template:
    return page_template("starting.html", stylesheet("status.css"))


@cache
def _template() -> Template:
    # Bars get their lengths from classes, because the page's policy allows one stylesheet and no style attribute.
    bars = "".join(f".{bar}{percent}{{--{bar}:{percent}%}}" for bar in "wlm" for percent in range(101))
    return page_template(
        "status.html",
        stylesheet("status.css") + bars,
        basis=phrases.basis_text,
        caps=phrases.caps_text,
        counts_as=phrases.counted_text,
        fullness=fullness,
        holding=fold_holding,
        limit_on_caps=limit_on_caps,
        margin=phrases.margin_text,
        measured=phrases.measured_text,
        over_by_meter=is_over_by_meter,
        percent=_percent,
        place=phrases.place_of,
        power=_rounded_watts,
        ranges=fold,
        reading_age=reading_age,
        roughly=_rounded_duration,
        signed=phrases.signed_watts,
        size=phrases.size_of,
        speed=phrases.speed_text,
        throttled=is_throttled,
        verdict=shown_verdict,
        verdict_class=_VERDICT_CLASSES.__getitem__,
        width=_bar_width,
    )
