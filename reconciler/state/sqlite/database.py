"""State in a folder: `ledger.db`, `lock` and the inbox's files.

The journal is a rollback journal, because a reader of a write-ahead log needs to create files. The database file
only ever appears complete, by a rename, so an empty one is damage and not a fresh start.
"""

import sqlite3
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from hashlib import sha256
from pathlib import Path

from reconciler.state.database import Sql, create_empty_tables, damaged, lock_lost, locked, unavailable
from reconciler.state.sqlite.file_lock import FileLock
from reconciler.state.sqlite.folder import sync_folder
from reconciler.state.sqlite.inbox import InboxFiles
from reconciler.state.sqlite.unlocked_copy import copy_with_journal, journal_of

_APPLICATION_ID = int.from_bytes(b"Rcnl")
_BUSY_SECONDS = 30
_READER_BUSY_SECONDS = 0.1
_WRITER_IN_THE_WAY = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_READONLY_ROLLBACK)
_SPARE_BYTES = 128 * 1024
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CONSTRAINT)


class SqliteDatabase:
    def __init__(self, folder: str, location: str | None = None) -> None:
        self.location = location or folder
        self._folder = Path(folder).absolute()
        self._file = self._folder / "ledger.db"
        self._lock = FileLock(self._folder / "lock")
        self.inbox = InboxFiles(self._folder, self.location)

    def new_connection(self) -> "SqliteDatabase":
        return SqliteDatabase(str(self._folder), self.location)

    @contextmanager
    def lock(self, holder: str, timeout: float) -> Iterator[None]:
        with self._errors_as_refusals("lock"):
            if not self._lock.acquire(holder, timeout):
                raise locked(self.location, self._lock.holder(), timeout)
        try:
            yield
        finally:
            self._lock.release()

    def holder(self) -> str:
        return self._lock.recorded_holder()

    def last_holder_died(self) -> bool:
        return self._lock.last_holder_died

    def holds_lock(self) -> bool:
        return self._lock.held()

    def surely_holds_lock(self) -> bool:
        return self._lock.held()

    def close(self) -> None:
        """A connection lasts for one transaction, so that a file put in the old one's place is the one read."""
        self._lock.release()

    @contextmanager
    def reading(self) -> Iterator[Sql | None]:
        with self._errors_as_refusals("read"), ExitStack() as stack:
            yield _sql(self._begin_reading(stack)) if self._exists() else None

    @contextmanager
    def writing(self) -> Iterator[Sql]:
        with self._errors_as_refusals("write"), self._updating() if self._exists() else self.replacing() as sql:
            yield sql

    @contextmanager
    def replacing(self) -> Iterator[Sql]:
        draft = self._folder / "ledger.db.new"
        with self._errors_as_refusals("write"):
            draft.unlink(missing_ok=True)
            # Unlike SQLite, this follows the umask, so that a group can share the folder.
            draft.touch()
            try:
                with closing(_connect(draft, "rw")) as connection:
                    connection.executescript(
                        f"PRAGMA journal_mode = MEMORY; PRAGMA application_id = {_APPLICATION_ID}; BEGIN"
                    )
                    create_empty_tables(_sql(connection))
                    yield _sql(connection)
                    self._commit(connection)
                self._install(draft)
            finally:
                draft.unlink(missing_ok=True)

    def prove_writable(self) -> None:
        size = used = 0
        with self._errors_as_refusals("write"):
            if self._exists():
                with closing(_connect(self._file, "rw")) as connection:
                    self._begin(connection, "BEGIN IMMEDIATE")
                    connection.execute("UPDATE reconciler_manifest SET digests = ''")  # closing rolls this back
                    (used,) = connection.execute("SELECT total(length(content)) FROM reconciler_sections").fetchone()
                size = self._file.stat().st_size
            with tempfile.TemporaryFile(dir=self._folder) as probe:
                # Room for a journal of every section and for some growth, in a file as long as the ledger may get.
                probe.write(bytes(int(used * 1.25) + _SPARE_BYTES))
                probe.flush()
                probe.truncate(size + _SPARE_BYTES)

    def _exists(self) -> bool:
        try:
            self._file.lstat()
        except FileNotFoundError:
            return False
        return True

    def _begin(self, connection: sqlite3.Connection, statement: str) -> None:
        connection.execute(statement)
        if connection.execute("PRAGMA application_id").fetchone() != (_APPLICATION_ID,):
            raise damaged(self.location, "ledger.db is empty, or is not a ledger")

    def _begin_reading(self, stack: ExitStack) -> sqlite3.Connection:
        """Behind a writer that died or froze in mid-commit, a private copy is rolled back and read.

        The next writer mends the real file.
        """
        deadline = time.monotonic() + _BUSY_SECONDS
        while True:
            with ExitStack() as attempt:
                connection = attempt.enter_context(closing(_connect(self._file, "ro", _READER_BUSY_SECONDS)))
                try:
                    self._begin(connection, "BEGIN")
                except sqlite3.OperationalError as problem:
                    if problem.sqlite_errorcode not in _WRITER_IN_THE_WAY or time.monotonic() > deadline:
                        raise
                    copy = Path(attempt.enter_context(tempfile.TemporaryDirectory())) / self._file.name
                    if not copy_with_journal(self._file, copy):
                        continue
                    connection = attempt.enter_context(closing(_connect(copy, "rw")))
                    self._begin(connection, "BEGIN")
                stack.enter_context(attempt.pop_all())
                return connection

    @contextmanager
    def _updating(self) -> Iterator[Sql]:
        with closing(_connect(self._file, "rw")) as connection:
            # EXTRA also syncs the folder once the journal is deleted, which is the moment of the commit.
            connection.execute("PRAGMA synchronous = EXTRA")
            self._begin(connection, "BEGIN IMMEDIATE")
            yield _sql(connection)
            self._commit(connection)

    def _commit(self, connection: sqlite3.Connection) -> None:
        if not self.holds_lock():
            raise lock_lost(self.location)
        connection.execute("COMMIT")

    def _install(self, draft: Path) -> None:
        if journal_of(self._file).exists():
            # It must not be played into the new file, and the old one must stay whole until it is replaced.
            with suppress(sqlite3.Error), closing(_connect(self._file, "rw")) as connection:
                connection.execute("PRAGMA application_id")
            journal_of(self._file).unlink(missing_ok=True)
        draft.replace(self._file)
        sync_folder(self._folder)

    @contextmanager
    def _errors_as_refusals(self, verb: str) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error, UnicodeDecodeError) as problem:
            code = getattr(problem, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
            if isinstance(problem, OSError):
                cause = problem.strerror
            elif code in _DAMAGE:
                raise damaged(self.location, f"ledger.db: {problem}") from None
            else:
                cause = f"{problem}; is the disk full?" if code == sqlite3.SQLITE_IOERR else str(problem)
            raise unavailable(self.location, verb, cause) from None


def _connect(path: Path, mode: str, busy_seconds: float = _BUSY_SECONDS) -> sqlite3.Connection:
    connection = sqlite3.connect(f"{path.as_uri()}?mode={mode}", busy_seconds, isolation_level=None, uri=True)
    connection.create_function("sha256", 1, _sha256)
    return connection


def _sha256(content: object) -> bytes:
    return sha256(content if isinstance(content, bytes) else b"not bytes").digest()


def _sql(connection: sqlite3.Connection) -> Sql:
    return lambda statement, values: connection.execute(statement, values).fetchall()
