"""One connection to PostgreSQL, with timeouts at both ends so that neither waits for ever for the other."""

import random
import select
import socket
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from reconciler.model.diagnostics import refusal
from reconciler.state import forks

_SERVER_FULL = ("too many clients", "too many connections", "connection slots")


def describe(url: str) -> str:
    """The URL without its password and options. libpq's complaints quote the URL, so they are not passed on."""
    credentials = url.partition("://")[2].rpartition("@")[0]
    with suppress(psycopg.Error, ValueError):
        # With either of these unescaped, a piece of the password would be taken for the host or the database.
        if "@" not in credentials and "/" not in credentials:
            parts = conninfo_to_dict(url)
            user = f"{parts['user']}@" if "user" in parts else ""
            port = f":{parts['port']}" if "port" in parts else ""
            return f"postgresql://{user}{parts.get('host', '')}{port}/{parts.get('dbname', '')}"
    raise refusal(
        "bad-state",
        "the PostgreSQL URL cannot be read; expected postgresql://USER:PASSWORD@HOST:PORT/DATABASE?OPTION=VALUE, "
        "with any @, / or % in a value percent-encoded",
    )


class PostgresSession:
    """The server ends a session that is silent for three times `patience`, and with it the session's lock."""

    def __init__(self, url: str, patience: float, queue_seconds: float = 0) -> None:
        self._connection = _connect(url, patience, time.monotonic() + max(patience, queue_seconds))
        # Ours alone, so that its number stays valid when libpq closes its own.
        self._socket = socket.fromfd(self._connection.fileno(), socket.AF_INET, socket.SOCK_STREAM)
        self._descriptors = (self._connection.fileno(), self._socket.fileno())
        for descriptor in self._descriptors:
            forks.keep_from_children(descriptor)
        self._poll = select.poll()
        self._poll.register(self._socket, select.POLLIN)
        self._patience = patience
        self.alive_at = float("-inf")
        """When the latest statement that succeeded was sent, by the monotonic clock."""
        with self.within(patience):
            self._configure(patience)

    @property
    def open(self) -> bool:
        return not self._connection.closed and forks.is_kept_from_children(self._socket.fileno())

    @property
    def server_is_closing(self) -> bool:
        """A server sends data unasked only when it is ending the session."""
        return bool(self._poll.poll(0))

    @property
    def reusable(self) -> bool:
        """False well before the server would end it for idling, so that a use never races with that."""
        return self.open and not self.server_is_closing and time.monotonic() - self._used_at < 2 * self._patience

    def sql(self, statement: str, values: Sequence[object] = ()) -> list[Any]:
        self._used_at = sent_at = time.monotonic()
        cursor = self._connection.execute(statement.replace("?", "%s").encode(), values or None, binary=bool(values))
        self.alive_at = sent_at
        return cursor.fetchall() if cursor.description else []

    @contextmanager
    def within(self, seconds: float) -> Iterator[None]:
        """Cut the connection when time is up: keepalives do not notice a hung server or proxy."""
        timer = threading.Timer(seconds, self._disconnect)
        timer.daemon = True
        timer.start()
        try:
            yield
        except psycopg.Error:
            if not self._connection.closed:
                raise
            self.close()
            if timer.finished.is_set():
                raise psycopg.OperationalError(f"no answer in {seconds:g}s") from None
            raise
        finally:
            timer.cancel()

    def close(self) -> None:
        if self._socket.fileno() >= 0:
            for descriptor in self._descriptors:
                forks.forget(descriptor)
            self._connection.close()
            self._socket.close()

    def _disconnect(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def _configure(self, patience: float) -> None:
        milliseconds = round(patience * 1000)
        settings = {
            "statement_timeout": 2 * milliseconds,
            "idle_session_timeout": 3 * milliseconds,
            "idle_in_transaction_session_timeout": 3 * milliseconds,
            "tcp_user_timeout": 3 * milliseconds,
            "tcp_keepalives_idle": max(1, round(patience)),
            "tcp_keepalives_interval": max(1, round(patience / 2)),
            "tcp_keepalives_count": 4,
            "client_min_messages": "error",
        }
        # The join leaves out what an older server does not have.
        self.sql(
            "SELECT set_config(name, value, false) FROM unnest(?::text[], ?::text[]) AS wanted (name, value) "
            "JOIN pg_settings USING (name)",
            (list(settings), [str(value) for value in settings.values()]),
        )
        self.sql(
            "SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'"
        )


def _connect(url: str, patience: float, deadline: float) -> psycopg.Connection[Any]:
    defaults: dict[str, str | int | None] = {
        "application_name": "reconciler",
        "connect_timeout": max(2, round(patience)),
        "keepalives_idle": max(1, round(patience / 2)),
        "keepalives_interval": 2,
        "keepalives_count": 3,
        "tcp_user_timeout": round(patience * 1000),
    }
    conninfo = make_conninfo("", **(defaults | conninfo_to_dict(url)))
    while True:
        try:
            return psycopg.connect(conninfo, autocommit=True, prepare_threshold=None)
        except UnicodeError:
            raise psycopg.OperationalError("the host name is not valid") from None
        except psycopg.OperationalError as problem:
            # Those who queue for the lock can outnumber the server's connections.
            if time.monotonic() > deadline or not any(words in str(problem) for words in _SERVER_FULL):
                raise
            time.sleep(random.uniform(0.2, 1))
