"""The inbox in PostgreSQL: a row of `reconciler_inbox` for each message.

Every statement commits by itself, so a process that freezes leaves no lock behind that another would wait for.
"""

import time
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, suppress

from psycopg import errors

from reconciler.state.database import Sql
from reconciler.state.inbox_storage import InboxListing, StoredMessage

_CREATE = (
    "CREATE TABLE IF NOT EXISTS reconciler_inbox (id TEXT PRIMARY KEY, sequence BIGINT GENERATED ALWAYS AS IDENTITY, "
    "stored_at TIMESTAMPTZ NOT NULL DEFAULT clock_timestamp(), content BYTEA NOT NULL)"
)
_EXISTS = "to_regclass('reconciler_inbox') IS NOT NULL"
_LIST = (
    "SELECT id, extract(epoch FROM clock_timestamp() - stored_at)::float8, "
    "CASE WHEN id <> ALL(?::text[]) THEN content END FROM reconciler_inbox ORDER BY sequence"
)
# IF NOT EXISTS does not cover two sessions that create the table at once.
_CREATED_MEANWHILE = (errors.UniqueViolation, errors.DuplicateTable, errors.DuplicateObject)


class InboxTable:
    def __init__(self, connected: Callable[[str], AbstractContextManager[Sql]]) -> None:
        """`connected(verb)` runs statements outside any transaction, and refuses with "cannot VERB the state"."""
        self._connected = connected
        self._clock_ahead = 0.0

    def add(self, item_id: str, content: bytes) -> None:
        with self._connected("store a message in") as sql:
            if not sql(f"SELECT {_EXISTS}", ())[0][0]:
                with suppress(*_CREATED_MEANWHILE):
                    sql(_CREATE, ())
            sql("INSERT INTO reconciler_inbox (id, content) VALUES (?, ?) ON CONFLICT DO NOTHING", (item_id, content))

    def list(self, known: Collection[str]) -> InboxListing:
        with self._connected("read") as sql:
            asked_at = time.monotonic()
            [(server_time, exists)] = sql(f"SELECT extract(epoch FROM clock_timestamp())::float8, {_EXISTS}", ())
            self._compare_clocks(server_time - time.time(), time.monotonic() - asked_at)
            rows = sql(_LIST, (list(known),)) if exists else []
        messages = [
            StoredMessage(item_id, "the row with that id from reconciler_inbox", age, content)
            for item_id, age, content in rows
        ]
        return InboxListing(messages, self._clock_ahead)

    def has(self, item_id: str) -> bool:
        with self._connected("read") as sql:
            exists = sql(f"SELECT {_EXISTS}", ())[0][0]
            return bool(exists and sql("SELECT 1 FROM reconciler_inbox WHERE id = ?", (item_id,)))

    def remove(self, ids: Collection[str]) -> None:
        with self._connected("write") as sql:
            if sql(f"SELECT {_EXISTS}", ())[0][0]:
                sql("DELETE FROM reconciler_inbox WHERE id = ANY(?::text[])", (list(ids),))

    def _compare_clocks(self, ahead_at_least: float, round_trip: float) -> None:
        """The server read its clock at some instant of the round trip.

        An estimate that fits that span is kept, so one slow answer does not look like a clock that jumped.
        """
        if not ahead_at_least <= self._clock_ahead <= ahead_at_least + round_trip:
            self._clock_ahead = ahead_at_least + round_trip / 2
