"""A budget that is judged by its meter may carry a load above its limit, and no form takes that for a breach."""

import json

import pytest

from reconciler.model.reports.explanation import CapExplanation, Explanation
from reconciler.model.reports.health import Health
from reconciler.model.reports.verdict import Assessment
from reconciler.render.json import plan_json
from reconciler.render.markdown.plan import plan_markdown
from reconciler.render.metrics import metrics_text
from reconciler.render.text.explain import explanation_text
from reconciler.render.text.plan import status_text
from reconciler.render.wording.notable import tightest_first
from reconciler.render.wording.phrases import margin_text
from tests.support.planning.plans import ALL, budget, plan


def metered(reading, load=40_000, verdict=None, name="feed"):
    found = budget(name, load, 36_000, before=42_000, measured=reading, cap_limit=44_000, target="grid")
    return found._replace(compliant=found.excess <= 0, verdict=verdict)


MARGINS = {
    "2,000 W spare at the meter": metered(34_000),
    "full at the meter": metered(36_000),
    "1,000 W spare in caps": metered(20_000, load=43_000),
    "over by 500 W at the meter": metered(36_500, verdict="over"),
    "over by 700 W in caps": metered(30_000, load=44_700, verdict="over"),
    "unknown: no fresh meter reading": metered(None, verdict="unknown"),
    "unknown: may be over": metered(34_000, verdict="unknown"),
}


@pytest.mark.parametrize("margin", MARGINS)
def test_the_margin_is_from_the_nearer_limit(margin):
    assert margin_text(MARGINS[margin]) == margin


def test_it_is_as_tight_as_its_reading_or_its_caps():
    budgets = [
        budget("rack-93", 930),
        metered(18_000, load=43_560, name="caps-99"),
        metered(34_200, name="reading-95"),
        budget("rack-97", 970),
        metered(18_000, name="caps-91"),
    ]
    assert [found.name[-2:] for found in tightest_first(budgets)] == ["99", "97", "95", "93", "91"]


def test_text_and_markdown_say_the_basis():
    given = plan(budgets=[metered(34_000)])
    assert status_text(given, colour=False).split("Tightest budgets\n")[1].splitlines()[:3] == [
        "  budget      load  measured     limit                              limit set by",
        "  feed    40,000 W  34,000 W  36,000 W  2,000 W spare at the meter  grid",
        "          judged by its meter; caps may reach 44,000 W",
    ]
    assert plan_markdown(given).splitlines()[-3::2] == [
        "| Budget | Before | After | Measured | Limit |  |",
        "| `feed` | 42,000 W | 40,000 W | 34,000 W | 36,000 W by `grid`, judged by its meter; caps may reach 44,000 W "
        "| 2,000 W spare at the meter |",
    ]


def test_explain_sets_the_reading_against_the_limit():
    cap = CapExplanation(("node1",), False, ALL, "batch", 500, 500, 700, 400, (), "", metered(36_000), ())
    text = explanation_text(Explanation("node", "node1", (), (cap,)), colour=False)
    assert "feed: 36,000 W measured of 36,000 W (set by grid), full at the meter" in text


def test_json_and_metrics_give_the_limit_that_the_load_is_held_to():
    given = plan(budgets=[metered(34_000), budget()])
    found = json.loads(plan_json(given))["budgets"]
    assert [(b["basis"], b["limit"], b["capLimit"], b["compliant"]) for b in found] == [
        ("measured", 36_000, 44_000, True),
        ("caps", 1000, 1000, True),
    ]
    assert {
        'reconciler_budget_judged_by_meter{budget="feed",kind="element"} 1.0',
        'reconciler_budget_judged_by_meter{budget="rack",kind="element"} 0.0',
        'reconciler_budget_cap_limit_watts{budget="feed",kind="element"} 44000.0',
        'reconciler_budget_cap_limit_watts{budget="rack",kind="element"} 1000.0',
    } <= set(metrics_text(given, Health()).decode().splitlines())


@pytest.mark.parametrize(
    ("feed", "reason"),
    [
        (metered(36_500, verdict="over"), "meter-over-limit"),
        (metered(30_000, load=44_700, verdict="over"), "caps-over-limit"),
        (metered(None, verdict="unknown"), "meter-unread"),
    ],
)
def test_an_alert_can_tell_why(feed, reason):
    given = plan(budgets=[feed], assessment=Assessment(feed.verdict, "", 1, ("node4",)))
    assert f'reconciler_verdict_info{{reason="{reason}"}} 1.0' in metrics_text(given, Health()).decode()
