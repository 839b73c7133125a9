"""The interface that SQLite and PostgreSQL both give the inbox."""

from collections.abc import Collection, Sequence
from typing import NamedTuple, Protocol

ID_PATTERN = "[A-Za-z0-9]{1,128}"


class StoredMessage(NamedTuple):
    id: str
    place: str
    """Its file or its row, in words for an operator."""
    age: float
    content: bytes | None
    """None where the caller already knows it."""


class InboxListing(NamedTuple):
    messages: Sequence[StoredMessage]
    """In the order that they were stored, each id once."""
    store_clock_ahead: float = 0


class InboxStorage(Protocol):
    """Where encoded messages are kept. Nothing here needs the lock, or waits for another process."""

    def add(self, item_id: str, content: bytes) -> None:
        """Does nothing if the id is there already."""

    def list(self, known: Collection[str]) -> InboxListing:
        """The content of the messages whose ids are `known` is not fetched."""

    def has(self, item_id: str) -> bool: ...

    def remove(self, ids: Collection[str]) -> None: ...
