"""Running jobs that the plan cannot see, cannot admit, or is told to stop following."""

from dataclasses import replace

from reconciler.model.jobs import Job
from reconciler.model.observed import Observed
from reconciler.planner.explain.explainer import explain
from reconciler.planner.plan import plan
from reconciler.render.text.explain import explanation_text
from tests.support.planning.power_sites import START, Operator, Step, feed, site_of

KUEUE = {"Site/site": {"kueue": {"flavors": "h100", "context": "test", "rules": [{"policyBundle": "flex"}]}}}
JOB = {"kueue.lab.train": Job(("n1",), "", "", "", "", START, scheduler="kubernetes")}


def with_jobs(site, jobs):
    site.cluster = replace(site.cluster, ledger=replace(site.cluster.ledger, jobs=jobs))
    return site


def test_a_node_that_is_added_while_jobs_cannot_be_listed_keeps_its_caps():
    site = Operator(KUEUE | feed(9000, 1))
    grown = site_of(specs := site.specs | feed(9000, 2))
    observed = replace(site.cluster.observe(Step(specs), grown), jobs_unknown=True)
    assert plan(grown, site.cluster.ledger, observed, START).caps.tolist() == [200, 200, 700, 700]


def test_a_rejected_job_can_be_seen_from_its_node():
    site = with_jobs(Operator(KUEUE | feed(900)), JOB).apply()
    assert "On n1 the job has only the caps that it finds" in site.said
    said = explanation_text(explain(site_of(site.specs), site.cluster.ledger, Observed(), START, "n1"), colour=False)
    assert "The job kueue.lab.train runs here" in said


def test_an_edit_that_stops_following_jobs_names_them():
    site = with_jobs(Operator(KUEUE | feed(9000)), JOB).apply()
    assert "jobs-dropped" not in with_jobs(site, {}).apply().said
    with_jobs(site, JOB).apply()
    assert "still be running: kueue.lab.train" in with_jobs(site, {}).apply({"Site/site": {"kueue": None}}).said
