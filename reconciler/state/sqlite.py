"""State in a folder: `ledger.db` and `lock`.

The journal is a rollback journal, because a reader of a write-ahead log needs to create files. The database file
only ever appears complete, by a rename, so an empty one is damage and not a fresh start.
"""

import os
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from hashlib import sha256
from pathlib import Path

from reconciler.model.diagnostics import refusal
from reconciler.state.database import Sql, damaged, lock_lost, locked, start_tables
from reconciler.state.filelock import FileLock

_APPLICATION_ID = int.from_bytes(b"Rcnl")
_BUSY_SECONDS = 30
_SPARE_BYTES = 128 * 1024
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CONSTRAINT)


class SqliteDatabase:
    def __init__(self, folder: str) -> None:
        self.location = folder
        self._folder = Path(folder).absolute()
        self._file = self._folder / "ledger.db"
        self._lock = FileLock(self._folder / "lock")

    @contextmanager
    def lock(self, holder: str, timeout: float) -> Iterator[None]:
        with self._refusing("lock"):
            if not self._lock.acquire(holder, timeout):
                raise locked(self.location, self._lock.holder(), timeout)
        try:
            yield
        finally:
            self._lock.release()

    def holds_lock(self) -> bool:
        return self._lock.held()

    def close(self) -> None:
        """A connection lasts for one transaction, so that a file put in the old one's place is the one read."""
        self._lock.release()

    @contextmanager
    def reading(self) -> Iterator[Sql | None]:
        with self._refusing("read"), ExitStack() as stack:
            yield _sql(self._begin_reading(stack)) if self._exists() else None

    @contextmanager
    def writing(self) -> Iterator[Sql]:
        with self._refusing("write"), self._updating() if self._exists() else self.replacing() as sql:
            yield sql

    @contextmanager
    def replacing(self) -> Iterator[Sql]:
        draft = self._folder / "ledger.db.new"
        with self._refusing("write"):
            draft.unlink(missing_ok=True)
            # Unlike SQLite, this follows the umask, so that a group can share the folder.
            draft.touch()
            try:
                with closing(_connect(draft, "rw")) as connection:
                    connection.executescript(
                        f"PRAGMA journal_mode = MEMORY; PRAGMA application_id = {_APPLICATION_ID}; BEGIN"
                    )
                    start_tables(_sql(connection))
                    yield _sql(connection)
                    self._commit(connection)
                self._install(draft)
            finally:
                draft.unlink(missing_ok=True)

    def prove_writable(self) -> None:
        size = used = 0
        with self._refusing("write"):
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
        """After a writer died in mid-commit, a private copy is rolled back; the next writer mends the real file."""
        path, mode = self._file, "ro"
        while True:
            connection = stack.enter_context(closing(_connect(path, mode)))
            try:
                self._begin(connection, "BEGIN")
            except sqlite3.OperationalError as problem:
                if mode == "rw" or problem.sqlite_errorcode != sqlite3.SQLITE_READONLY_ROLLBACK:
                    raise
            else:
                return connection
            connection.close()
            copy = Path(stack.enter_context(tempfile.TemporaryDirectory())) / self._file.name
            with suppress(FileNotFoundError):
                journal = _journal(self._file).read_bytes()
                shutil.copyfile(self._file, copy)
                if journal == _journal(self._file).read_bytes():  # otherwise a writer came between: try again
                    _journal(copy).write_bytes(journal)
                    path, mode = copy, "rw"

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
        if _journal(self._file).exists():
            # It must not be played into the new file, and the old one must stay whole until it is replaced.
            with suppress(sqlite3.Error), closing(_connect(self._file, "rw")) as connection:
                connection.execute("PRAGMA application_id")
            _journal(self._file).unlink(missing_ok=True)
        draft.replace(self._file)
        for folder in (self._folder, self._folder.parent):
            with suppress(PermissionError):
                descriptor = os.open(folder, os.O_RDONLY)
                try:
                    os.fsync(descriptor)
                finally:
                    os.close(descriptor)

    @contextmanager
    def _refusing(self, verb: str) -> Iterator[None]:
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
            raise refusal("state-unavailable", f"cannot {verb} the state at {self.location}: {cause}") from None


def _connect(path: Path, mode: str) -> sqlite3.Connection:
    connection = sqlite3.connect(f"{path.as_uri()}?mode={mode}", _BUSY_SECONDS, isolation_level=None, uri=True)
    connection.create_function("sha256", 1, _sha256)
    return connection


def _sha256(content: object) -> bytes:
    return sha256(content if isinstance(content, bytes) else b"not bytes").digest()


def _sql(connection: sqlite3.Connection) -> Sql:
    return lambda statement, values: connection.execute(statement, values).fetchall()


def _journal(database: Path) -> Path:
    return database.with_name(f"{database.name}-journal")
