"""JobState reads and writes the stored form by itself, so it must agree with the store that everything else uses."""

from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import pytest

from reconciler.model.diagnostics import Refusal, error, warning
from reconciler.model.inbox import EndJob, StartJob
from reconciler.model.jobs import Job
from reconciler.model.layout import Layout
from reconciler.model.ledger import CapTable, GroupRecord, Ledger
from reconciler.model.reports.history import PassRecord
from reconciler.state.job_state import JobState
from reconciler.state.open import open_database, open_store

NOW = datetime(2027, 1, 1, tzinfo=UTC)
JOB = Job(("a", "b"), "batch", "läb", "high", 'a "name"', NOW, 2, gpus=3, booting=("b",))


@pytest.fixture
def both(place):
    store, database = open_store(place.location), open_database(place.location)
    yield store, JobState(database)
    store.close()
    database.close()


def commit(store, ledger, record=None):
    with store.lock("a test"):
        store.commit(ledger, record)


def test_nothing_is_found_where_nothing_was_stored(both):
    _, state = both
    assert (state.documents(), state.gpu_slots(), state.status("7")) == ({}, {}, (None, None))
    assert (state.last_pass(), state.errors_since(0), state.nodes_without_their_caps(["a"])) == (0, [], set())


def test_the_store_reads_its_messages_and_it_sees_them_taken(both):
    store, state = both
    start, end = state.post_start("7", JOB), state.post_end("8", 1)
    assert [item.message for item in store.inbox().items] == [StartJob("7", JOB), EndJob("8", 1)]
    assert (state.start_is_waiting("7"), state.is_taken(start), state.status("7")) == (True, False, (None, None))
    commit(store, replace(store.load(), groups={"slurm-7": GroupRecord("rejected", {"a": (0,)}, reason="no power")}))
    assert (state.start_is_waiting("7"), state.is_taken(start), state.is_taken(end)) == (False, True, True)
    assert state.status("7") == (2, ("rejected", {"a"}, "no power"))


def test_it_finds_each_nodes_caps_past_the_cpus_of_others(both):
    store, state = both
    layout = Layout(("fine", "short", "silent", "written"), (2, 1, 1, 2), (2, 0, 1, 0))
    columns = {name: np.full(layout.size, -1) for name in CapTable.columns()}
    columns["grant"][:] = columns["confirmed"][:] = 500
    for node, column in {"short": "confirmed", "silent": "unread_since", "written": "unconfirmed"}.items():
        columns[column][layout.gpu_slots(node)[-1]] = 400
    commit(store, Ledger(CapTable(layout, **columns), documents={"Site/site": "{}"}))
    assert state.documents() == {"Site/site": "{}"}
    assert state.gpu_slots() == {node: layout.gpu_slots(node) for node in layout.nodes}
    assert state.nodes_without_their_caps([*layout.nodes, "unknown"]) == {"short", "silent", "written"}


def test_it_finds_the_errors_of_later_passes(both):
    store, state = both
    record = PassRecord(at=NOW, trigger="ledger", by="a test", revision=None, compliant=True)
    commit(store, Ledger(), replace(record, diagnostics=(error("unreachable", "a: long ago"),)))
    before, failure = state.last_pass(), error("unreachable", "b: cannot be read")
    others = error("rejected", "no power", subject="slurm-7"), warning("slow", "b: slow")
    commit(store, Ledger(), replace(record, diagnostics=(failure, *others)))
    assert state.errors_since(before) == [failure]


def test_a_damaged_section_is_refused(both, place):
    store, state = both
    commit(store, Ledger(jobs={"7": JOB}))
    place.sql(
        "UPDATE reconciler_sections SET content = (SELECT content FROM reconciler_sections WHERE name = 'groups')"
    )
    with pytest.raises(Refusal, match="section jobs fails its checksum"):
        state.status("7")
