"""Copy a SQLite file and its journal without SQLite's locks, for when a writer has died or frozen in mid-commit.

Opening the copy rolls it back to the last commit.
"""

import os
import threading
from pathlib import Path

_HEADER_BYTES = 100
_CHUNK_BYTES = 1 << 20

# Closing any descriptor of a file drops every POSIX lock that this process has on it, such as those of a commit in
# another thread. So a database is opened once, and stays open until it has been deleted or replaced.
_kept_open: set[int] = set()
_mutex = threading.Lock()


def journal_of(database: Path) -> Path:
    return database.with_name(f"{database.name}-journal")


def copy_with_journal(database: Path, copy: Path) -> bool:
    """False if a writer moved on meanwhile, so that the copy may be torn."""
    with _mutex:
        source = _descriptor_of(database)
        version, journal = _version(source), _journal_content(database)
        with copy.open("wb") as output:
            while chunk := os.pread(source, _CHUNK_BYTES, output.tell()):
                output.write(chunk)
        if journal != _journal_content(database) or version != _version(source):
            return False
        if not os.path.samestat(os.fstat(source), database.stat()):
            return False
    if journal:
        journal_of(copy).write_bytes(journal)
    return True


def _descriptor_of(database: Path) -> int:
    for deleted in [descriptor for descriptor in _kept_open if not os.fstat(descriptor).st_nlink]:
        _kept_open.remove(deleted)
        os.close(deleted)
    wanted = database.stat()
    for descriptor in _kept_open:
        if os.path.samestat(os.fstat(descriptor), wanted):
            return descriptor
    descriptor = os.open(database, os.O_RDONLY)
    _kept_open.add(descriptor)
    return descriptor


def _version(descriptor: int) -> tuple[bytes, int]:
    """The header counts commits, and the time also shows a write that was rolled back."""
    return os.pread(descriptor, _HEADER_BYTES, 0), os.fstat(descriptor).st_mtime_ns


def _journal_content(database: Path) -> bytes | None:
    try:
        return journal_of(database).read_bytes()
    except FileNotFoundError:
        return None
