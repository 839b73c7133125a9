"""Races, deaths and lost databases: whatever happens, no write overloads the rack and the next pass goes on."""

import signal

import pytest

from reconciler.simulation.bmc.options import BmcAccount
from tests.support.services.postgres import PASSWORD, Postgres
from tests.support.sites.watched_hall import CURTAILED, STOLEN, URGENT, USUAL, batch_at, caps, curtailment, hall, until


@pytest.fixture(scope="module")
def postgres():
    with Postgres() as server:
        yield server


def test_apply_and_watch_never_write_at_once(tmp_path):
    with hall(tmp_path) as site:
        watcher = site.watch(interval="0.1s")
        refused = []
        site.once_written(lambda: refused.append(site.run("apply", "--yes")))
        watcher.applied(site.commit(URGENT))
        assert (refused[0].code, refused[0].said()) == (1, {"locked"})
        assert "reconciler watch" in refused[0].stdout

        for edit, expected in [(batch_at(600), caps(600, 600, 200)), (URGENT, STOLEN), ({}, USUAL)]:
            site.writes.clear()
            commit = site.commit(edit)
            assert site.run("apply", "--yes", "--lock-timeout", "1m").report["caps"] == expected
            watcher.applied(commit)
            watcher.passes(2)
            written = [(write.node, write.number) for _, write in site.writes]
            assert len(written) == len(set(written)) and site.fleet.caps() == expected
        assert len(site.history()) == 5 and not watcher.events("rival-writer")


def test_a_watcher_that_cannot_fetch_does_not_undo_a_newer_apply(tmp_path):
    with hall(tmp_path) as site:
        watcher = site.watch(interval="0.1s")
        site.repo.go_down()
        watcher.says("git-unreachable")
        newer = site.commit(URGENT, push=False)
        assert site.run("apply", "--yes", "--lock-timeout", "1m").code == 0
        watcher.applied(newer)
        site.fleet.set_caps("n1", 300)
        site.reaches(STOLEN)


def test_a_watcher_killed_in_mid_pass_is_finished_by_the_next(tmp_path):
    with hall(tmp_path) as site:
        watcher = site.watch()
        site.once_written(watcher.process.kill)
        commit = site.commit(URGENT)
        assert watcher.process.wait(60) == -signal.SIGKILL
        assert site.fleet.caps("n3") == [200, 200]

        watcher = site.watch()
        watcher.applied(commit)
        assert site.fleet.caps() == STOLEN
        assert site.run("plan", "--detailed-exitcode").code == 0


def test_sigterm_finishes_the_step_closes_every_session_and_exits_0(tmp_path):
    env = {"RECONCILER_BMC_USERNAME": "operator", "RECONCILER_BMC_PASSWORD": "swordfish"}
    login = BmcAccount(*env.values(), schemes=("session",))
    with hall(tmp_path, driver={"credentials": "bmc"}, env=env, login=login, latency=0.02) as site:
        watcher = site.watch(remote=False)
        assert site.fleet.sessions() == 3
        site.once_written(watcher.process.terminate)
        site.commit(URGENT)
        assert watcher.process.wait(60) == 0
        assert (site.fleet.caps(), site.fleet.sessions()) == (caps(450, 450, 200), 0)
        assert watcher.events("interrupted") and "swordfish" not in site.logs()
        assert site.run("plan", "--offline").report["actions"][0]["node"] == "n3"


def test_a_database_lost_in_mid_pass_stops_the_writing_until_it_is_back(tmp_path, postgres):
    with hall(tmp_path, state=postgres.database()) as site:
        watcher = site.watch(interval="0.2s")
        site.once_written(postgres.stop)
        commit = site.commit(URGENT)
        watcher.until(lambda: watcher.request("/healthz")[0] == 503)
        watcher.says("state-unavailable")
        assert site.fleet.caps("n3") == [200, 200]
        assert watcher.request("/")[0] == 200

        postgres.start()
        site.reaches(STOLEN)
        watcher.until(lambda: watcher.health()["healthy"])
        assert site.history()[0]["revision"] == commit and PASSWORD not in site.logs()


def test_of_two_watchers_on_one_database_the_other_carries_on(tmp_path, postgres):
    with hall(tmp_path, state=postgres.database()) as site:
        watchers = [site.watch(interval="0.2s", ready=False) for _ in range(2)]
        commit = site.commit(curtailment())
        for watcher in watchers:
            watcher.passes(1)
            watcher.applied(commit)
        assert (site.fleet.caps(), len(site.writes), len(site.history())) == (CURTAILED, 4, 2)

        def kill_the_writer():
            holder = site.run("apply", "--yes").stdout
            next(watcher for watcher in watchers if f"pid {watcher.process.pid}," in holder).kill()

        site.once_written(kill_the_writer)
        commit = site.commit(URGENT)
        site.reaches(STOLEN)
        (survivor,) = (watcher for watcher in watchers if watcher.process.poll() is None)
        survivor.applied(commit)
        until(lambda: site.history()[0]["revision"] == commit)
