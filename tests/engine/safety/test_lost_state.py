"""Lowering needs no writable state: the disk is full, or PostgreSQL is down."""

from tests.support.sites.emergency_rack import HOUR, limit, rack, shows_verdict
from tests.support.sites.watched_hall import CURTAILED, USUAL, caps, curtailment, soon


def says_it_cannot_enforce(watcher):
    watcher.until(lambda: watcher.health()["cannotEnforce"])
    assert watcher.request("/healthz")[0] == 503


def test_a_watcher_with_a_full_disk_cuts_and_raises_only_once_it_can_record(tmp_path):
    with rack(tmp_path, curtailment(start=(start := soon(HOUR)))) as site:
        site.waits["SECONDS_WITHOUT_RAISES_AFTER_AN_OUTAGE"] = 0.5
        watcher = site.watch(remote=False, interval="0.5s")
        watcher.process.fill_disk()
        site.clock.step_to_just_before(start)
        site.reaches(CURTAILED)
        says_it_cannot_enforce(watcher)

        site.fleet.fault("n3", "reboot")
        site.falls_to(2700)
        site.repo.edit(site.specs(curtailment(2300)))
        site.falls_to(2300)

        site.repo.edit(site.specs())
        sweeps = site.reads("n1")
        site.until(lambda: site.reads("n1") > sweeps + 6)
        assert not site.raises()
        site.limit = 3500
        watcher.process.free_disk()
        site.reaches(USUAL)
        watcher.until(lambda: watcher.health()["healthy"])


def test_a_watcher_without_its_database_cuts_for_a_target_and_a_commit(tmp_path, postgres):
    later = curtailment(start=(start := soon(HOUR)))
    with rack(tmp_path, later, state=postgres.database()) as site:
        site.waits["SECONDS_WITHOUT_RAISES_AFTER_AN_OUTAGE"] = 0.5
        watcher = site.watch()
        postgres.stop()
        says_it_cannot_enforce(watcher)
        site.fleet.set_caps("n1", [210, 700])
        site.clock.step_to_just_before(start)
        site.falls_to(2700)
        cutting = site.commit(curtailment(1900))
        site.falls_to(1900)
        assert site.fleet.caps("n1")[0] == 210 and not site.raises()

        postgres.start()
        watcher.applied(cutting)
        shows_verdict(watcher, "compliant")
        assert site.load() <= 1900 and site.history()[0]["revision"] == cutting


def test_limit_with_a_full_disk_keeps_the_caps_down_until_its_hold_is_stored(tmp_path):
    with rack(tmp_path) as site:
        holding = site.start(*limit(2700), disk_full=True)
        site.reaches(CURTAILED)
        site.fleet.fault("n1", "reboot")
        site.falls_to(2700)
        assert holding.poll() is None and site.stored()["holds"] == []

        holding.free_disk()
        held = holding.outcome()
        assert (held.code, held.report["verdict"]) == (0, "compliant"), held.report["verdictReason"]
        assert [hold["limit"] for hold in site.stored()["holds"]] == [2700]


def test_limit_that_gives_up_on_a_full_disk_says_that_it_does_not_know(tmp_path):
    with rack(tmp_path) as site:
        site.waits["SECONDS_FOR_ANY_NODE"] = 1
        held = site.run(*limit(2700), "--lock-timeout", "1s", disk_full=True)
        assert (held.code, held.report["verdict"], site.fleet.caps()) == (3, "unknown", CURTAILED)
        assert "hold-not-stored" in held.said("error") and "could not be stored" in held.report["verdictReason"]


def test_limit_without_its_database_plans_from_the_config_folder(tmp_path, postgres):
    with rack(tmp_path, state=postgres.database()) as site:
        site.waits["SECONDS_FOR_ANY_NODE"] = 1
        postgres.stop()
        held = site.run(*limit(2700), "--lock-timeout", "1s")
        assert (held.code, held.report["verdict"], site.fleet.caps()) == (3, "unknown", CURTAILED)
        assert "hold-not-stored" in held.said("error")

        holding = site.start(*limit(2300))
        site.reaches(caps(400, 400, 200))
        assert holding.poll() is None
        postgres.start()
        held = holding.outcome()
        assert (held.code, held.report["verdict"], site.raises()) == (0, "compliant", [])
        assert site.run("apply", "--yes").report["actions"] == []


def test_a_watcher_that_regains_its_database_first_does_not_undo_a_cut_as_drift(tmp_path, postgres):
    with rack(tmp_path, state=postgres.database()) as site:
        site.waits["SECONDS_WITHOUT_RAISES_AFTER_AN_OUTAGE"] = HOUR
        watcher = site.watch(interval="0.3s")
        postgres.stop()
        holding = site.start(*limit(2700))
        site.reaches(CURTAILED)
        says_it_cannot_enforce(watcher)

        holding.freeze()
        postgres.start()
        watcher.until(lambda: not watcher.health()["cannotEnforce"])
        sweeps = site.reads("n1")
        site.until(lambda: site.reads("n1") > sweeps + 8)
        assert not site.raises()

        holding.thaw()
        assert holding.outcome().code == 0
        watcher.until(lambda: "hold" in watcher.shows())
        assert (site.fleet.caps(), site.raises()) == (CURTAILED, [])
