"""Text and Markdown follow the verdict, and a plan reads as a prediction."""

from dataclasses import replace

import pytest

from reconciler.model.reports.verdict import Assessment
from reconciler.render.markdown.plan import plan_markdown, status_markdown
from reconciler.render.text.plan import plan_text, status_text
from reconciler.render.wording.phrases import margin_text
from tests.support.planning.plans import ASSESSED, action, budget, plan

RENDERERS = {
    "apply": lambda given: plan_text(given, colour=False, done=True),
    "status": lambda given: status_text(given, colour=False),
    "apply in Markdown": lambda given: plan_markdown(given, done=True),
    "status in Markdown": status_markdown,
}
SUMMARIES = {
    "compliant": "Compliant: every budget is within its limit (oldest reading 3s old).",
    "doubtful": "Compliant: every budget is within its limit (oldest reading 3s old). 1 doubtful node (node4).",
    "unknown": "Compliance unknown: rack would be over with node4 at its maximum (oldest reading 1m35s old).",
    "over": "Over a limit: rack draws 52,000 W of 44,000 W (oldest reading 1s old).",
    "cannot enforce": "Compliance unknown: the database does not answer (oldest reading 12s old).",
    "over and cannot enforce": "(oldest reading 12s old). Limits are not enforced: the database does not answer.",
}


@pytest.mark.parametrize("case", SUMMARIES)
@pytest.mark.parametrize("render", RENDERERS.values(), ids=RENDERERS)
def test_the_summary_gives_the_verdict_its_reason_and_the_oldest_reading(render, case):
    printed = render(ASSESSED[case])
    assert SUMMARIES[case] in printed
    assert ("compliant" in printed.lower()) == (ASSESSED[case].assessment.verdict == "compliant")


@pytest.mark.parametrize(
    ("case", "painted"),
    [
        ("compliant", ["32mCompliant"]),
        ("unknown", ["33mCompliance unknown", "33mrack"]),
        ("over", ["31mOver a limit", "31mrack"]),
    ],
)
def test_colour_follows_the_verdict(case, painted):
    text = status_text(ASSESSED[case], colour=True)
    assert all(f"\x1b[{start}" in text for start in painted)


@pytest.mark.parametrize(
    ("loads", "said"),
    [
        ([900], "Every budget would be within its limit."),
        ([900, 1001], "1 budget would be over its limit."),
        ([1001, 1001], "2 budgets would be over their limits."),
    ],
)
def test_a_plan_only_predicts(loads, said):
    given = plan(budgets=[budget(f"rack{n}", load) for n, load in enumerate(loads)])
    assert plan_text(given, colour=False).endswith(f"No changes. {said}\n")


def test_a_dry_run_keeps_what_would_be_apart_from_what_is():
    given = plan(actions=[action("node1")], assessment=Assessment("over", "rack is 400 W over", 1))
    assert plan_text(given, colour=False).endswith(
        "Every budget would be within its limit. Over a limit at present: rack is 400 W over (oldest reading 1s old).\n"
    )


MARGINS = {
    "100 W spare": budget(verdict="compliant", measured=1200),
    "unknown: may be over": budget(verdict="unknown"),
    "over by 100 W": budget(load=1100, verdict="over"),
    "over: its meter reads 1,200 W": budget(verdict="over", measured=1200),
    "over at present": budget(verdict="over", measured=500),
    "would be over by 100 W": budget(load=1100, verdict="compliant"),
}


@pytest.mark.parametrize(("said", "given"), MARGINS.items(), ids=MARGINS)
def test_a_budget_is_marked_by_its_own_verdict(said, given):
    assert margin_text(given) == said


@pytest.mark.parametrize("render", RENDERERS.values(), ids=RENDERERS)
def test_budgets_that_are_over_or_unknown_come_first_however_empty(render):
    full = [budget(f"full{n}", 1000, before=0, verdict="compliant") for n in range(20)]
    budgets = [*full, budget("unsure", 20, verdict="unknown"), budget("metered", 10, measured=1200, verdict="over")]
    printed = render(replace(ASSESSED["over"], budgets=budgets))
    assert printed.index("metered") < printed.index("unsure") < printed.index("full0")
