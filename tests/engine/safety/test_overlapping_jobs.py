"""Jobs that start faster than `settle` get their power under `watch`, and no raise counts on an unsettled lowering."""

from datetime import UTC, datetime, timedelta
from itertools import count
from uuid import uuid4

from reconciler.model.inbox import StartJob
from reconciler.model.jobs import Job
from reconciler.state.open import open_store
from tests.support.command import BASE, write_config
from tests.support.forks.run import forked
from tests.support.planning.measured import bundle
from tests.support.planning.power_sites import element, group, node, topology
from tests.support.services.bmcs import bmcs
from tests.support.sites.watched_hall import watching

SETTLE = timedelta(seconds=1.5)
ONE_GPU = {"flavor": "h100", "gpus": {"count": 1, "min": 200, "max": 700}}
BATCH, IDLE = [f"b{at}" for at in range(8)], [f"n{at:03}" for at in range(100)]
LIMIT = 8 * 700 + 100 * 200


def test_a_stream_of_jobs_that_each_steal_starves_no_raise(tmp_path):
    with bmcs([*BATCH, *IDLE], ONE_GPU) as fleet:
        nodes = [node(name, "feed", model="one", driver=fleet.driver(name)) for name in (*BATCH, *IDLE)]
        specs = BASE | {"DeviceModel/one": ONE_GPU} | topology([element("feed", LIMIT)], nodes, policyBundle="none")
        specs |= bundle("batch", 700, 200) | bundle("small", 230, 230) | group("batch", BATCH, "batch", priority=9)
        specs["Site/site"] = {"settle": SETTLE.total_seconds(), "globalPolicyBundle": "small"}
        place = [write_config(tmp_path / "config", specs), "--state", tmp_path / "state"]
        assert forked(["apply", "--yes", "--adopt", "--allow-large-change", *place], tmp_path, env={}).code == 0

        writes, store, numbers = [], open_store(str(tmp_path / "state")), count()
        fleet.on_write = lambda write: writes.append((datetime.now(UTC), write))

        def raised():
            return [write for _, write in writes if write.after > write.before]

        def start_another_once_the_last_has_stolen():
            if len({write.node for write in raised()}) >= 3:
                return True
            if 8 * 700 - sum(sum(fleet.caps(name)) for name in BATCH) >= 30 * len(started):
                started.append(next(numbers))
                store.post(
                    uuid4().hex,
                    StartJob(str(started[-1]), Job((IDLE[started[-1]],), "", "", "", "", datetime.now(UTC))),
                )
            return False

        started = []
        with watching([*place, "--interval", "1h"], tmp_path / "watch.log", {}) as watcher:
            watcher.passes(1)
            watcher.until(start_another_once_the_last_has_stolen)

    for at, (moment, write) in enumerate(writes):
        if write.after > write.before:
            settled = [
                earlier
                for when, earlier in writes[: at + 1]
                if earlier.after > earlier.before or moment - when >= SETTLE
            ]
            assert sum(earlier.after - earlier.before for earlier in settled) <= 0
    first_raise = next(at for at, (_, write) in enumerate(writes) if write.after > write.before)
    assert writes[first_raise][0] - writes[first_raise - 1][0] < SETTLE, "it waited for a later job's lowering"


def test_jobs_are_taken_in_while_a_lowering_hangs_and_no_raise_counts_on_it(tmp_path):
    idle = [f"n{number}" for number in range(5)]
    with bmcs(["batch", *idle], ONE_GPU) as fleet:
        nodes = [node(name, "feed", model="one", driver=fleet.driver(name)) for name in fleet.caps()]
        specs = BASE | {"DeviceModel/one": ONE_GPU} | topology([element("feed", 1700)], nodes, policyBundle="none")
        specs |= bundle("batch", 700, 200) | bundle("small", 230, 230) | group("batch", "batch", "batch", priority=9)
        specs["Site/site"] = {"settle": 0, "globalPolicyBundle": "small"}
        place = [write_config(tmp_path / "config", specs), "--state", tmp_path / "state"]
        assert forked(["apply", "--yes", "--adopt", *place], tmp_path, env={}).code == 0

        store, writes = open_store(str(tmp_path / "state")), []
        fleet.on_write = writes.append
        with watching([*place, "--interval", "1h"], tmp_path / "watch.log", {}) as watcher:
            watcher.passes(1)
            gate = fleet.hold("batch")
            for number in range(5):
                store.post(uuid4().hex, StartJob(str(number), Job((f"n{number}",), "", "", "", "", datetime.now(UTC))))
                gate.wait()
                # The job before this one leaves the inbox when its pass makes way, with the lowering still held.
                watcher.until(lambda: len(store.inbox().items) <= 1)
            assert writes == []
            gate.release()
            watcher.until(lambda: fleet.caps() == {"batch": [550]} | {name: [230] for name in idle})
    assert all(sum(write.after - write.before for write in writes[:end]) <= 0 for end in range(len(writes) + 1))
