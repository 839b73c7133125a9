"""Speeds, loans and measured targets as the planner gives them, through the real commands."""

import json

import pytest

from tests.support.command import write_config
from tests.support.forks.run import forking
from tests.support.planning.measured import METER, bundle
from tests.support.planning.power_sites import EXAMPLE_BASE, element, group, node, target, topology

CURVE = {"200W": "40%", "400W": "80%", "700W": "100%"}
SITE = EXAMPLE_BASE | topology([element("feed", 3000, meter=METER)], [node("n[1-2]", "feed")])
SITE |= bundle("flex", 700, 400, throughput=CURVE) | group("gold", "n1") | group("bronze", "n2", priority=9)
SPAN = ("--from", "2030-01-01T00:00:00Z", "--to", "2030-01-01T00:10:00Z", "--step", "10s")


@pytest.fixture(scope="module")
def run():
    with forking() as at_once:
        yield lambda *arguments: at_once((arguments, {}))[0]


@pytest.fixture
def replay(run, tmp_path):
    def replayed(specs, demand):
        (tmp_path / "trace.csv").write_text(f"seconds,watts\n0,{demand}\n5,{demand + 1}\n12,{demand}\n")
        files = ("--trace", tmp_path / "trace.csv", "--out", tmp_path / "report.html")
        done = run("simulate", write_config(tmp_path / "site", SITE | specs), *SPAN, *files, "-o", "json")
        assert done.code == 0, done.out
        return json.loads(done.out), (tmp_path / "report.html").read_text()

    return replayed


def words(text):
    return [" ".join(line.split()) for line in text.splitlines()]


def test_a_cut_says_what_it_costs_before_and_after_it_is_made(run, tmp_path):
    run("apply", write_config(tmp_path, SITE), "--yes")
    write_config(tmp_path, SITE | target(2500))
    planned = words(run("plan", tmp_path).out)
    assert "bronze 9 -300 W 1,100 W 1,400 W 90%" in planned
    assert not any("gold" in line for line in planned)
    assert "| `bronze` | 9 | -300 W | 1,100 W of 1,400 W | 90% |" in run("plan", tmp_path, "-o", "markdown").out
    run("apply", tmp_path, "--yes")
    for command in (["status"], ["explain", "bronze"]):
        assert any("1,400 W 1,100 W" in line and "90%" in line for line in words(run(*command, tmp_path).out))
    assert json.loads(run("status", tmp_path, "-o", "json").out)["groups"]["bronze"]["throughput"] == 0.9


@pytest.mark.parametrize("form", ["text", "markdown"])
def test_a_priority_inversion_comes_with_both_remedies(run, tmp_path, form):
    run("apply", write_config(tmp_path, SITE | target(2500)), "--yes")
    run("apply", write_config(tmp_path, SITE | target(2500) | group("gold", "n1", priority=20)), "--yes")
    said = run("plan", tmp_path, "-o", form).out.lower()
    assert all(part in said for part in ("priorities are inverted", "--rebalance", "sharing: priority"))


def test_a_replay_takes_its_spare_watts_from_the_meter(replay):
    summary, page = replay(target(2400, start="2030-01-01T00:05:00Z", basis="measured"), 500)
    (feed,) = summary["budgets"]
    assert (feed["lowestLimit"], feed["peakLoad"], feed["secondsByMeter"], feed["secondsOver"]) == (2400, 2800, 300, 0)
    assert feed["leastSpare"] == 200
    assert "judged by its meter for 5m" in page


def test_a_replay_does_not_count_what_was_lent_as_withheld(replay):
    lender = bundle("lender", 700, 200, steering={"enabled": False, "lend": True}) | group("gold", "n1", "lender")
    groups = replay(lender | target(2200), 500)[0]["groups"]
    assert groups["gold"]["lowestGrantedWatts"] < 1400
    assert (groups["gold"]["secondsThrottled"], groups["gold"]["withheldKilowattHours"]) == (0, 0)
    assert (groups["gold"]["lowestThroughput"], groups["bronze"]["lowestThroughput"]) == (None, 0.8)
