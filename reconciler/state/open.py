"""Choose the store that a `--state` value names."""

import re
from typing import TYPE_CHECKING

from reconciler.model.diagnostics import refusal
from reconciler.state.database import Database
from reconciler.state.sqlite.database import SqliteDatabase

if TYPE_CHECKING:
    from reconciler.state.protocol import Store

_EXPECTED = "expected a folder or a postgresql:// URL"


def open_store(location: str) -> "Store":
    """Nothing is created or contacted until the store is used."""
    from reconciler.state.store import SectionStore

    return SectionStore(open_database(location))


def open_database(location: str) -> Database:
    """The part of a store that needs neither numpy nor pydantic."""
    if not location.strip() or "\0" in location:
        raise refusal("bad-state", f"the state location is empty or not a path; {_EXPECTED}")
    # A URL with a slash missing, taken as a folder, would start a second ledger and put a password in its name.
    url = re.match(r"\s*([a-z][a-z0-9+.-]*):/", location, re.I)
    if not url:
        return SqliteDatabase(location)
    if not location.startswith(("postgresql://", "postgres://")):
        raise refusal("bad-state", f"the state cannot be kept at this {url[1]}: URL; {_EXPECTED}")
    try:
        from reconciler.state.postgres.database import PostgresDatabase
    except ImportError:
        raise refusal(
            "missing-extra", "state in PostgreSQL needs the extra `postgres`: in a clone, run pip install '.[postgres]'"
        ) from None
    return PostgresDatabase(location)
