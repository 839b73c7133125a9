"""The status page: one file that loads nothing and runs no script."""

from collections.abc import Sequence
from datetime import timedelta
from functools import cache

from jinja2 import Template

from reconciler.model.history import PassRecord
from reconciler.model.plan import GroupReport, Plan
from reconciler.model.units import format_watts
from reconciler.render import phrases
from reconciler.render.fold import fold_caps, fold_holding
from reconciler.render.notable import by_priority, fullness, gravest_first, tightest, tightest_first
from reconciler.render.pages import page_template, stylesheet
from reconciler.render.summary import verdict
from reconciler.render.tree import power_tree

_TIGHTEST = 4
_GROUPS_SHOWN = 24
_PASSES = 15


def status_page(plan: Plan, history: Sequence[PassRecord], *, refresh: int | None = None) -> str:
    """`refresh` is the number of seconds after which a browser loads the page again."""
    groups = by_priority(plan)
    shown = {name for name, _ in sorted(groups, key=lambda item: _concern(item[1]))[:_GROUPS_SHOWN]}
    active = [group for _, group in groups if group.status == "active"]
    draws = [watts for node in plan.draw.values() for watts in node if watts is not None]
    return _template().render(
        plan=plan,
        refresh=refresh,
        verdict=verdict(plan),
        simulation=phrases.simulation_note(plan.site),
        diagnostics=gravest_first(plan.diagnostics),
        gpus=sum(plan.site.layout.gpus),
        provisioned=int(plan.caps[~plan.site.layout.is_cpu].clip(0).sum()),
        draws=draws,
        measured=bool(draws) or any(budget.measured is not None for budget in plan.budgets),
        active=active,
        tightest=tightest(plan.budgets, _TIGHTEST),
        tree=power_tree(plan),
        aggregates=tightest_first(budget for budget in plan.budgets if budget.kind == "aggregate"),
        groups=[item for item in groups if item[0] in shown],
        other_groups=[item for item in groups if item[0] not in shown],
        caps=fold_caps(plan),
        passes=sorted(history, key=lambda record: record.number, reverse=True)[:_PASSES],
    )


def _concern(group: GroupReport) -> int:
    if group.status in ("rejected", "denied") or (group.status == "active" and group.reason):
        return 0
    if group.status == "waiting" or group.granted_watts < group.requested_watts:
        return 1
    return 2 if group.status == "active" else 3


def _width(part: float, whole: float) -> int:
    """A bar's length, as the stylesheet's classes have it."""
    return min(max(round(100 * part / whole), 0), 100) if whole > 0 else 100 * (part > 0)


def _percent(share: float) -> str:
    """Never 100% unless exactly so: at a limit a watt decides."""
    if share > 9.99:
        return "over 999%"
    if share != 1 and round(share, 2) == 1:
        return f"{min(share, 0.999) if share < 1 else max(share, 1.001):.1%}"
    return f"{share:.0%}"


def _power(watts: float) -> str:
    """Rounded, for a headline."""
    for unit, size in (("MW", 1e6), ("kW", 1e3)):
        if watts >= size:
            return f"{watts / size:,.{1 if size < 1e6 else 2}f} {unit}"
    return format_watts(round(watts))


def _roughly(span: timedelta) -> str:
    seconds = span.total_seconds()
    for unit, size in (("day", 86_400), ("hour", 3600), ("minute", 60)):
        if seconds >= 2 * size:
            return phrases.count(round(seconds / size), unit)
    return phrases.count(round(seconds), "second")


@cache
def _template() -> Template:
    # Bars get their lengths from classes, because the page's policy allows one stylesheet and no style attribute.
    bars = "".join(f".{bar}{percent}{{--{bar}:{percent}%}}" for bar in "wlm" for percent in range(101))
    return page_template(
        "status.html",
        stylesheet("status.css") + bars,
        caps=phrases.caps_text,
        fullness=fullness,
        holding=fold_holding,
        margin=phrases.margin_text,
        measured=phrases.measured_text,
        percent=_percent,
        place=phrases.place_of,
        power=_power,
        roughly=_roughly,
        signed=phrases.signed_watts,
        size=phrases.size_of,
        width=_width,
    )
