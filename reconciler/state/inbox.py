"""The inbox, where commands leave messages for the lock's holder. This encodes and decodes them for either database."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple, Protocol

from reconciler.model.diagnostics import refusal
from reconciler.model.inbox import Inbox, InboxItem, Message
from reconciler.state import codec
from reconciler.state.database import unavailable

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

    def remove(self, ids: Collection[str]) -> None: ...


class StoreInbox:
    def __init__(self, storage: InboxStorage, location: str) -> None:
        self._storage = storage
        self._location = location
        self._decoded: dict[str, Message] = {}

    def post(self, item_id: str, message: Message) -> None:
        if not re.fullmatch(ID_PATTERN, item_id):
            raise ValueError(f"expected a message id of 1 to 128 letters and digits, not {item_id!r}")
        content = codec.encode(codec.MESSAGE, message)
        try:
            # One that cannot be read back, as with an infinite limit, would stop every reader.
            codec.decode(codec.MESSAGE, content)
        except ValueError as problem:
            raise unavailable(self._location, "store a message in", problem) from None
        self._storage.add(item_id, content)

    def read(self) -> Inbox:
        known = self._decoded
        listing = self._storage.list(known)
        items = tuple(
            InboxItem(stored.id, known.get(stored.id) or self._decode(stored), max(0.0, stored.age))
            for stored in listing.messages
        )
        self._decoded = {item.id: item.message for item in items}
        return Inbox(items, listing.store_clock_ahead)

    def remove(self, ids: Collection[str]) -> None:
        self._storage.remove(ids)

    def _decode(self, stored: StoredMessage) -> Message:
        try:
            message: Message = codec.decode(codec.MESSAGE, stored.content or b"")
        except ValueError as problem:
            raise refusal(
                "state-damaged",
                f"the state at {self._location} is damaged: message {stored.id} in its inbox cannot be read "
                f"({problem}). Delete {stored.place}, and run the command that sent it again",
            ) from None
        return message
