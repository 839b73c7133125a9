"""Every form shows a group's estimated speed and its loans, and none takes a lender for a throttled group."""

import json

import pytest

from reconciler.model.diagnostics import warning
from reconciler.model.reports.explanation import Explanation
from reconciler.model.reports.health import Health
from reconciler.render.json import plan_json
from reconciler.render.markdown.plan import plan_markdown, status_markdown
from reconciler.render.metrics import metrics_text
from reconciler.render.text.explain import explanation_text
from reconciler.render.text.plan import plan_text, status_text
from reconciler.render.wording.phrases import speed_text
from tests.support.planning.plans import action, group, plan

GROUPS = {
    "chat": group(granted=4400, lent_watts=1200, throughput=0.97),
    "prod": group(priority=1, throughput=1.0),
    "train": group(priority=2, granted=4000, borrowed_watts=1200, throughput=0.913_249),
    "tune": group(priority=3, granted=3200, throughput=0.8),
    "batch": group(priority=4, granted=4000),
    "untouched": group(priority=5, granted=3200, throughput=0.8),
}
CUT = plan(
    groups=GROUPS,
    actions=[
        action("node1", "steer", "chat", after=550),
        action("node1", "apply", "prod", 200, 700),
        action("node2", group="train"),
        action("node3", group="tune", after=400),
        action("node4", group="batch"),
    ],
)


def words(text):
    return [" ".join(line.split()) for line in text.splitlines()]


def section(text, title):
    return next((words(part)[1:] for part in text.split("\n\n") if part.startswith(title)), None)


@pytest.mark.parametrize(("share", "shown"), [(None, ""), (1, "100%"), (0.9999, "99%"), (0.9162, "92%"), (0, "0%")])
def test_only_full_speed_is_shown_as_full_speed(share, shown):
    assert speed_text(share) == shown


def test_a_plan_lists_whom_it_slows_slowest_first():
    assert section(plan_text(CUT, colour=False), "Below full speed") == [
        "group priority change granted requested estimated speed",
        "tune 3 -2,400 W 3,200 W 5,600 W 80%",
        "train 2 -1,600 W 4,000 W 5,600 W 91%",
        "batch 4 -1,600 W 4,000 W 5,600 W no curve",
    ]


def test_without_curves_or_loans_nothing_is_said_of_them():
    cut = plan(groups={"batch": GROUPS["batch"]}, actions=[action("node1")])
    texts = plan_text(cut, colour=False), status_text(cut, colour=False), plan_markdown(cut), status_markdown(cut)
    assert [word for word in ("speed", "lent", "borrowed") if word in "".join(texts).lower()] == []


def test_a_long_list_of_slowed_groups_is_counted():
    groups = {f"job{n}": group(granted=4000, throughput=0.9) for n in range(50)}
    cut = plan(groups=groups, actions=[action("node1", group=name) for name in groups])
    assert section(plan_text(cut, colour=False), "Below full speed")[21:] == [
        "and 30 more groups; --output json lists them"
    ]


def test_a_comment_gives_the_speed_beside_each_loss():
    assert {
        "| Group | Priority | Change of caps | Granted of requested | Estimated speed |",
        "| `tune` | 3 | -2,400 W | 3,200 W of 5,600 W | 80% |",
        "| `batch` | 4 | -1,600 W | 4,000 W of 5,600 W |  |",
    } <= set(plan_markdown(CUT).splitlines())


def test_status_and_explain_have_columns_for_loans_and_speed():
    titles, chat, _, train, *_ = section(status_text(CUT, colour=False), "Groups")
    assert titles.endswith("requested granted lent borrowed estimated speed holds")
    assert "5,600 W 4,400 W 1,200 W 97%" in chat
    assert "5,600 W 4,000 W 1,200 W 91%" in train
    assert "| `chat` | active | 0 | 8 | 5,600 W | 4,400 W | 1,200 W |  |  | 97% |" in status_markdown(CUT)
    assert "| `train` | active | 2 | 8 | 5,600 W | 4,000 W |  | 1,200 W |  | 91% |" in status_markdown(CUT)
    explained = explanation_text(Explanation("group", "train", (), group=GROUPS["train"]), colour=False)
    assert words(explained)[2:] == [titles.replace(" lent", ""), train]


@pytest.mark.parametrize(("granted", "amber"), [(4400, False), (4390, True)])
def test_a_lender_is_throttled_only_by_what_it_did_not_lend(granted, amber):
    lender = plan(groups={"chat": group(granted=granted, lent_watts=1200)})
    assert ("\x1b[33mchat" in status_text(lender, colour=True)) == amber


def test_json_and_metrics_give_the_numbers():
    groups = json.loads(plan_json(CUT))["groups"]
    keys = ("throughput", "lentWatts", "borrowedWatts")
    assert [[groups[name][key] for key in keys] for name in ("chat", "train", "batch")] == [
        [0.97, 1200, 0],
        [0.9132, 0, 1200],
        [None, 0, 0],
    ]
    metrics = metrics_text(CUT, Health()).decode()
    assert {
        'reconciler_group_estimated_speed_ratio{group="tune"} 0.8',
        'reconciler_group_lent_watts{group="chat"} 1200.0',
        'reconciler_group_borrowed_watts{group="train"} 1200.0',
    } <= set(metrics.splitlines())
    assert 'speed_ratio{group="batch"}' not in metrics


def test_a_priority_inversion_is_in_the_summary_and_survives_a_full_comment():
    said = [*[warning("drift", "x" * 900)] * 200, warning("priority-inversion", "chat could rise")]
    inverted = plan(diagnostics=said)
    first, *_, last = plan_text(inverted, colour=False).splitlines()
    assert first == "warning: chat could rise"
    assert last.endswith("Priorities are inverted.")
    assert "- **warning**: chat could rise" in plan_markdown(inverted)
