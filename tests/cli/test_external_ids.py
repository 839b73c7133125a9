"""A group's `externalId` follows it into the JSON and the history, also when the group ends."""

from dataclasses import replace

import pytest

from tests.support.command import write_config
from tests.support.forks.run import forked
from tests.support.planning.placement_sites import PARTS, after, groups, named, node, placed, topology

SITE = PARTS | topology(node("n[1-2]"))


def test_it_is_in_the_json_and_the_history(tmp_path):
    def run(*arguments, output="json"):
        return forked([*arguments, tmp_path / "site", "--output", output], tmp_path)

    write_config(tmp_path / "site", SITE | groups(a=placed(externalId=12345), b=named({"n2": [0]})))
    for command in (["plan"], ["apply", "--yes"], ["status"]):
        found = run(*command).report["groups"]
        assert (found["a"]["externalId"], found["b"]["externalId"]) == ("12345", None)
    assert run("explain", "a").report["group"]["externalId"] == "12345"

    write_config(tmp_path / "site", SITE | groups(b=named({"n2": [0]})))
    assert run("apply", "--yes").code == 0
    deleted, created = run("history").report["passes"]
    assert [(step["verb"], step["externalId"]) for step in deleted["actions"]] == [("release", "12345")]
    assert [(move["group"], move["externalId"]) for move in created["moves"]] == [("a", "12345")]
    assert run("history", output="text").stdout.count("externalId: a is 12345") == 2


@pytest.mark.parametrize(
    ("group", "expected"), [("slurm-77", "77"), ("pod.lab.notebook", "pod.lab.notebook"), ("slurm-x", None)]
)
def test_a_job_that_has_ended_keeps_its_id(group, expected):
    assert after(SITE).external_id(group) == expected


def test_a_group_named_like_a_job_has_only_its_own():
    made = after(SITE | groups(**{"slurm-1": placed()}), groups(**{"slurm-1": None}))
    assert (made.external_id("slurm-1"), replace(made, applied={}).external_id("slurm-1")) == (None, "1")
