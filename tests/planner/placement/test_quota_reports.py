"""What a tenant's quota row says, in the plan and in each output."""

import json

import pytest

from reconciler.model.jobs import Job
from reconciler.model.ledger import Ledger
from reconciler.model.quota import next_expiry
from reconciler.model.reports.health import Health
from reconciler.render.html.status_page import status_page
from reconciler.render.json import quota_json
from reconciler.render.markdown.plan import status_markdown
from reconciler.render.metrics import metrics_text
from reconciler.render.text.plan import quota_text
from tests.support.planning.placement_sites import GPU, PARTS, START, after, allocation, day, node, planned, topology

FOUR = topology(node("n[0-3]", "h100x1"), node("g0", "gh200x1"))


def lasting(count, starts, expires, **more):
    return allocation("x", count, startsAt=day(starts).isoformat(), expiresAt=day(expires).isoformat(), **more)


EXPIRIES = {
    "one that never ends": ([], None),
    "the soonest": ([lasting(1, -1, 30), lasting(1, -1, 20)], day(20)),
    "one that has not started": ([lasting(1, -1, 30), lasting(1, 5, 10)], day(10)),
    "not one that has just ended": ([lasting(1, -1, 0)], None),
    "one that only lets it borrow": ([lasting(0, -1, 9)], day(9)),
    "not another flavor's": ([lasting(1, -1, 9, flavor="gh200")], None),
    "not another tenant's": ([lasting(1, -1, 9) | {"group": "y"}], None),
}


@pytest.mark.parametrize(("others", "expected"), EXPIRIES.values(), ids=EXPIRIES)
def test_the_next_expiry(others, expected):
    made = after(FOUR | {f"Allocation/a{at}": spec for at, spec in enumerate([allocation("x", 1), *others])})
    row = next(quota for quota in made.quotas if quota[:3] == ("x", GPU, "h100"))
    assert row.next_expiry == next_expiry(made.site, "x", (GPU, "h100"), START) == expected


@pytest.fixture(scope="module")
def half_by_kueue():
    limits = {"borrowingLimit": {GPU: {"h100": 1}}, "lendingLimit": {GPU: {"h100": 0}}}
    allocations = {"Allocation/x": allocation("x", 2, **limits), "Allocation/k": allocation("k", 1, "gh200")}
    return after(FOUR | allocations | {"Site/site": {"kueue": {"flavors": ["gh200"]}}})


def test_use_that_was_not_read_is_null_in_json_and_has_no_metric(half_by_kueue):
    fields = ("tenant", "used", "borrowed", "borrowingLimit", "lendingLimit")
    rows = [[quota[field] for field in fields] for quota in json.loads(quota_json(half_by_kueue))["quotas"]]
    assert rows == [["k", None, None, None, None], ["x", 0, 0, 1, 0]]
    samples = [line for line in metrics_text(half_by_kueue, Health()).decode().splitlines() if "tenant=" in line]
    assert [(line.split("{")[0].removeprefix("reconciler_quota_"), line.split()[1]) for line in samples] == [
        ("guaranteed", "1.0"),
        ("guaranteed", "2.0"),
        ("used", "0.0"),
        ("borrowed", "0.0"),
        ("borrowing_limit", "1.0"),
        ("lending_limit", "0.0"),
    ]


def test_people_are_told_that_it_is_unknown_and_shown_the_limits(half_by_kueue):
    assert [" ".join(line.split()) for line in quota_text(half_by_kueue, colour=False).splitlines()[:3]] == [
        "tenant resource flavor guaranteed used borrowed borrowing limit lending limit",
        f"k {GPU} gh200 1 unknown unknown",
        f"x {GPU} h100 2 0 0 1 0",
    ]
    markdown, page = status_markdown(half_by_kueue), status_page(half_by_kueue, ())
    assert "| 1 | unknown | unknown |" in markdown
    assert "| 2 | 0 | 0 | 1 | 0 |" in markdown
    assert '<td class="n">1<td class="n">unknown<td class="n">unknown<td class="n"><td class="n"><td>' in page
    assert '<td class="n">2<td class="n">0<td class="n">0<td class="n">1<td class="n">0<td>' in page


def test_a_job_counts_in_no_quota_row_and_no_expiry_warning():
    rules = [{"account": "x", "tenant": "x"}, {"tenant": "unlisted"}]
    specs = PARTS | FOUR | {"Allocation/x": lasting(1, -1, 5), "Site/site": {"slurm": {"rules": rules}}}
    jobs = {"1": Job(("n0", "n1"), "p", "x", "", "", START), "2": Job(("n2",), "p", "other", "", "", START)}
    made = planned(specs, Ledger(jobs=jobs))
    assert [(group.tenant, group.status) for group in made.groups.values()] == [("x", "active"), ("unlisted", "active")]
    assert [quota[:7] for quota in made.quotas] == [("x", GPU, "h100", 1, 0, 0, ())]
    assert "expiring" not in {found.code for found in made.diagnostics}
