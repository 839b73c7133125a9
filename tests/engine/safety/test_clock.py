"""A step of the wall clock ends no limit early, and loses none."""

import pytest

from tests.support.sites.emergency_rack import HOUR, limit, rack
from tests.support.sites.watched_hall import CURTAILED, USUAL, curtailment, soon


def set_limit(site, kind, seconds):
    if kind == "hold":
        assert site.run(*limit(2700, f"{seconds}s")).code == 0
    else:
        site.commit(curtailment(start=soon(-60), end=soon(seconds)))
        assert site.run("apply", "--yes").code == 0
    assert site.fleet.caps() == CURTAILED


@pytest.mark.parametrize("kind", ["hold", "target"])
def test_watch_keeps_a_limit_while_the_clock_steps_forward_and_back(tmp_path, kind):
    with rack(tmp_path) as site:
        set_limit(site, kind, HOUR)
        watcher = site.watch(interval="0.2s")
        for number, (hours, direction) in enumerate([(3, "forward"), (-3, "back"), (-3, "back"), (3, "forward")], 1):
            site.clock.step(hours * HOUR)
            assert direction in watcher.says("clock-jump", times=number)["message"]
            watcher.passes(3)
            assert (watcher.status()["budgets"][0]["limit"], site.raises()) == (2700, [])


def test_watch_keeps_a_hold_that_a_step_of_two_days_passes_over(tmp_path):
    """That is longer than a hold that has ended is kept."""
    with rack(tmp_path) as site:
        set_limit(site, "hold", HOUR)
        watcher = site.watch(interval="0.2s")
        site.clock.step(48 * HOUR)
        watcher.says("clock-jump")
        watcher.applied(site.commit(message="Have the ledger written"))
        watcher.stop()
        site.clock.step(-48 * HOUR)
        assert [hold["limit"] for hold in site.stored()["holds"]] == [2700] and not site.raises()


def test_watch_lifts_a_limit_once_it_has_ended_both_by_the_clock_and_by_elapsed_time(tmp_path):
    with rack(tmp_path) as site:
        watcher = site.watch()
        site.commit(curtailment(end=(end := soon(5))))
        site.until(lambda: site.fleet.caps() == CURTAILED or soon(0) > end)
        site.clock.step(HOUR)
        watcher.says("clock-jump")
        site.reaches(USUAL)
        assert all(at >= end for at, write in site.writes if write.after > write.before)


@pytest.mark.parametrize("kind", ["hold", "target"])
def test_a_limit_that_apply_saw_end_returns_when_the_clock_is_set_back(tmp_path, kind):
    with rack(tmp_path) as site:
        set_limit(site, kind, HOUR)
        site.clock.step(3 * HOUR)
        assert site.run("apply", "--yes").report["caps"] == USUAL
        site.clock.step(-3 * HOUR)
        assert site.run("status").report["verdict"] == "over"
        assert site.run("apply", "--yes").report["caps"] == site.fleet.caps() == CURTAILED


@pytest.mark.parametrize("patience", [60, 0], ids=["the state answers first", "the config folder is read first"])
def test_a_hold_is_timed_by_the_databases_clock(tmp_path, postgres, patience):
    with rack(tmp_path, state=postgres.database()) as site:
        site.waits["SECONDS_FOR_THE_STATE"] = patience
        site.clock.step(-3 * HOUR)
        set_limit(site, "hold", HOUR)
        for hours in (3, 3):
            site.clock.step(hours * HOUR)
            done = site.run("apply", "--yes")
            assert ([hold["limit"] for hold in done.report["holds"]], site.fleet.caps()) == ([2700], CURTAILED)
