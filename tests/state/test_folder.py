"""What only a store in a folder has to survive."""

import multiprocessing
import os
import pwd
import resource
import shutil
import signal
import sqlite3
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from reconciler.model.diagnostics import Refusal
from reconciler.state.open import open_store
from reconciler.state.transfer import export_state, import_state
from tests.support.planning.ledgers import ledger, record, refused

FORK = multiprocessing.get_context("fork")


@pytest.fixture
def folder():
    """A filled store, where another user can reach it."""
    with tempfile.TemporaryDirectory() as parent:
        Path(parent).chmod(0o755)
        store = open_store(f"{parent}/state")
        with store.lock("filler"):
            store.commit(ledger(padding=100_000), record())
        yield Path(parent, "state")


def files(folder):
    return {path.name: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.iterdir()}


def elsewhere(work, *arguments):
    with ProcessPoolExecutor(1, FORK) as pool:
        return pool.submit(work, *arguments).result()


def outcome(action):
    try:
        return action()
    except Refusal as problem:
        return str(problem)


def die_in_mid_commit(folder):
    def work():
        connection = sqlite3.connect(folder / "ledger.db")
        connection.execute("PRAGMA cache_size = 1")
        connection.execute("UPDATE reconciler_sections SET content = randomblob(50000)")
        os.kill(os.getpid(), signal.SIGKILL)

    before = (folder / "ledger.db").read_bytes()
    writer = FORK.Process(target=work)
    writer.start()
    writer.join()
    assert (folder / "ledger.db-journal").exists() and (folder / "ledger.db").read_bytes() != before


def test_reading_creates_nothing(tmp_path):
    export_state(open_store(str(tmp_path / "state")))
    assert list(tmp_path.iterdir()) == []


def test_reading_and_an_idle_commit_change_nothing(folder):
    before, store = files(folder), open_store(str(folder))
    export_state(store)
    assert files(folder) == before
    with store.lock("me"):
        store.prove_writable()
        store.commit(ledger(padding=100_000))
    assert files(folder) | {"lock": None} == before | {"lock": None}


def test_only_a_folder_that_the_store_made_is_ignored_by_git(folder, tmp_path):
    with open_store(str(tmp_path)).lock("me"):
        assert not (tmp_path / ".gitignore").exists()
    assert (folder / ".gitignore").read_text() == "*\n"


def test_a_commit_cut_short_is_unseen_by_readers_and_mended_by_the_next_writer(folder):
    die_in_mid_commit(folder)
    before, store = files(folder), open_store(str(folder))
    assert store.load() == ledger(padding=100_000)
    assert files(folder) == before
    with store.lock("me"):
        store.commit(ledger(300))
    assert open_store(str(folder)).load() == ledger(300)
    assert not (folder / "ledger.db-journal").exists()


def test_a_journal_left_over_is_not_played_into_a_new_ledger(folder):
    die_in_mid_commit(folder)
    (folder / "ledger.db").unlink()
    store = open_store(str(folder))
    with store.lock("me"):
        store.commit(ledger(300))
    assert open_store(str(folder)).load() == ledger(300)


def use_as_nobody(folder):
    if os.geteuid() == 0:
        os.setuid(pwd.getpwnam("nobody").pw_uid)
    store = open_store(str(folder))
    return store.load() == ledger(padding=100_000), outcome(store.lock("me").__enter__)


@pytest.mark.parametrize("cut_short", [False, True])
def test_a_read_only_folder_can_be_read_but_not_locked(folder, cut_short):
    if cut_short:
        die_in_mid_commit(folder)
    for path in (*folder.iterdir(), folder):
        path.chmod(0o555)
    assert elsewhere(use_as_nobody, folder) == (True, f"cannot lock the state at {folder}: Permission denied")


def write_on_a_full_disk(folder):
    limit = (folder / "ledger.db").stat().st_size
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
    store = open_store(str(folder))
    with store.lock("me"):
        return outcome(store.prove_writable), outcome(lambda: store.commit(ledger(300, padding=500_000), record()))


def test_a_full_disk_is_foreseen_and_loses_nothing(folder):
    for message in elsewhere(write_on_a_full_disk, folder):
        assert message.startswith(f"cannot write the state at {folder}: ")
    store = open_store(str(folder))
    assert (store.load(), len(store.history())) == (ledger(padding=100_000), 1)


def foreign(_):
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.execute("CREATE TABLE recipes (name)")
        return connection.serialize()


DAMAGE = {
    "emptied": lambda data: b"",
    "one byte": lambda data: data[:1],
    "halved": lambda data: data[: len(data) // 2],
    "text": lambda data: b"not a database\n" * 100,
    "zeroed": lambda data: data[:4096] + bytes(len(data) - 4096),
    "one digit flipped": lambda data: data.replace(b'watts\\": 500', b'watts\\": 700'),
    "schema garbled": lambda data: data.replace(b"CREATE TABLE", b"CRE\xff\xfeE TABLE"),
    "another program's": foreign,
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_file_is_refused_and_left_alone(folder, damage):
    store, file = open_store(str(folder)), folder / "ledger.db"
    backup = export_state(store)
    file.write_bytes(damage(file.read_bytes()))
    before = files(folder)
    for reader in (store, open_store(str(folder))):
        with refused("state-damaged", str(folder)):
            reader.load()
    assert files(folder) == before
    import_state(store, backup, "me", force=True)
    assert export_state(store) == backup


LOSSES = {
    "lock deleted": lambda folder: (folder / "lock").unlink(),
    "lock replaced": lambda folder: (folder / ".gitignore").replace(folder / "lock"),
    "folder deleted": shutil.rmtree,
    "folder replaced": lambda folder: shutil.copytree(folder.rename(folder.with_name("old")), folder),
}


@pytest.mark.parametrize("lose", LOSSES.values(), ids=LOSSES)
def test_the_lock_is_lost_with_its_file(folder, lose):
    store = open_store(str(folder))
    with store.lock("me"):
        lose(folder)
        assert not store.holds_lock()
        with refused("lock-lost"):
            store.commit(ledger(300))
    with store.lock("me"):
        store.commit(ledger(300))
    assert open_store(str(folder)).load() == ledger(300)


def test_a_file_where_the_folder_should_be_is_refused(folder):
    store = open_store(str(folder / "ledger.db"))
    for use in (store.load, store.lock("me").__enter__):
        with refused("state-unavailable", "Not a directory"):
            use()
