"""The guard holds back no curtailment and no revert, and a commit that is not taken is told."""

import os
import shutil

from tests.support.services.repos import LARGE
from tests.support.sites.emergency_rack import rack
from tests.support.sites.watched_hall import BROKEN, CURTAILED, USUAL, batch_at, caps, curtailment

GUARDED = {"Site/site": {"settle": 0, "guard": {"minGpus": 4, "percent": 10}}}
TOO_LARGE = batch_at(400)


def pending_limits(report):
    return [target["limit"] for target in report["pendingTargets"]]


def test_watch_enforces_a_curtailment_behind_a_refused_commit_until_a_valid_config_drops_it(tmp_path):
    with rack(tmp_path, GUARDED) as site:
        options, told = site.webhook()
        watcher = site.watch(*options)
        site.commit(GUARDED, TOO_LARGE)
        assert "Allow-Large-Change" in told("commit-not-taken", code="large-change")["reason"]
        assert not site.writes

        site.commit(GUARDED, TOO_LARGE, curtailment())
        site.reaches(CURTAILED)
        watcher.until(lambda: watcher.shows() >= {"large-change", "pending-target"})
        assert watcher.status()["revision"] == site.first
        site.commit(GUARDED, BROKEN)
        told("commit-not-taken", code="unknown-key")
        watcher.stop()

        site.repo.go_down()
        site.fleet.fault("n1", "reboot")
        watcher = site.watch()
        site.falls_to(2700)
        assert pending_limits(watcher.status()) == [2700] and not site.raises()

        site.limit = 3500
        site.repo.come_up()
        site.commit(GUARDED, TOO_LARGE)
        site.reaches(USUAL)
        watcher.until(lambda: not watcher.status()["pendingTargets"])


def test_apply_enforces_a_curtailment_of_a_refused_config_until_a_valid_config_drops_it(tmp_path):
    with rack(tmp_path, GUARDED) as site:
        site.commit(GUARDED, TOO_LARGE, curtailment())
        refused = site.run("apply", "--yes")
        assert refused.code == 1 and refused.said() >= {"large-change", "pending-target"}
        assert site.fleet.caps() == CURTAILED

        # It runs a pass by the config last applied, which has no curtailment.
        assert pending_limits(site.run("resume").report) == [2700]
        assert site.fleet.caps() == CURTAILED

        site.commit(GUARDED)
        done = site.run("apply", "--yes")
        assert (done.code, pending_limits(done.report), site.fleet.caps()) == (0, [], USUAL)


def test_a_revert_passes_unless_it_stops_counting_a_node(tmp_path):
    with rack(tmp_path, GUARDED, TOO_LARGE) as site:
        watcher = site.watch()
        watcher.applied(site.commit(GUARDED))
        watcher.applied(site.repo.revert())
        assert site.fleet.caps() == caps(400, 400, 200) and not watcher.events("large-change")

        without_n2 = site.specs(GUARDED, {"ResourceGroup/batch": {"members": "n1", "policyBundle": "batch"}})
        del without_n2["Topology/hall"]["nodes"][1]
        watcher.applied(site.repo.commit(without_n2, trailer=LARGE))
        watcher.applied(whole := site.commit(GUARDED))
        site.repo.revert()
        assert "stops counting" in watcher.says("large-change")["message"]
        assert (watcher.status()["revision"], site.fleet.caps()) == (whole, USUAL)


def test_a_commit_is_taken_although_the_search_for_its_trailer_fails_once(tmp_path):
    (programs := tmp_path / "bin").mkdir()
    fail_next = tmp_path / "fail-next"
    (programs / "git").write_text(
        f"""#!/bin/sh
case "$*" in *trailers*) rm '{fail_next}' 2>/dev/null && echo 'fatal: out of memory' >&2 && exit 128;; esac
exec '{shutil.which("git")}' "$@"
"""
    )
    (programs / "git").chmod(0o755)
    with rack(tmp_path, GUARDED) as site:
        watcher = site.watch(env={"PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"})
        fail_next.touch()
        watcher.applied(site.commit(GUARDED, TOO_LARGE, trailer=LARGE))
        assert not fail_next.exists() and site.fleet.caps() == caps(400, 400, 200)
        watcher.until(lambda: watcher.health()["configOk"])
