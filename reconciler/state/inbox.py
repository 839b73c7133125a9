"""The inbox, where commands leave messages for the lock's holder. This encodes and decodes them for either database."""

import re
from collections.abc import Collection, Mapping
from uuid import uuid4

from reconciler.model.diagnostics import refusal
from reconciler.model.inbox import Inbox, InboxItem, Message, MeterReadings
from reconciler.model.ledger import LastGoodReading
from reconciler.state import codec
from reconciler.state.database import unavailable
from reconciler.state.inbox_storage import ID_PATTERN, InboxStorage, StoredMessage


class StoreInbox:
    def __init__(self, storage: InboxStorage, location: str) -> None:
        self._storage = storage
        self._location = location
        self._decoded: dict[str, Message | MeterReadings] = {}

    def post(self, item_id: str, message: Message | MeterReadings) -> None:
        if not re.fullmatch(ID_PATTERN, item_id):
            raise ValueError(f"expected a message id of 1 to 128 letters and digits, not {item_id!r}")
        content = codec.encode(codec.MESSAGE, message)
        try:
            # One that cannot be read back, as with an infinite limit, would stop every reader.
            codec.decode(codec.MESSAGE, content)
        except ValueError as problem:
            raise unavailable(self._location, "store a message in", problem) from None
        self._storage.add(item_id, content)

    def share_meters(self, meters: Mapping[str, LastGoodReading]) -> None:
        """The last set stays beside the new one, since a listing that is under way could otherwise miss both."""
        self.read()
        earlier = [item_id for item_id, message in self._decoded.items() if isinstance(message, MeterReadings)]
        self.post(uuid4().hex, MeterReadings(meters))
        self._storage.remove(earlier[:-1])

    def read(self) -> Inbox:
        known = self._decoded
        listing = self._storage.list(known)
        self._decoded = {stored.id: known.get(stored.id) or self._decode(stored) for stored in listing.messages}
        items, meters = [], dict[str, LastGoodReading]()
        for stored in listing.messages:
            if isinstance(message := self._decoded[stored.id], MeterReadings):
                meters |= message.meters
            else:
                items.append(InboxItem(stored.id, message, max(0.0, stored.age)))
        return Inbox(tuple(items), listing.store_clock_ahead, meters)

    def remove(self, ids: Collection[str]) -> None:
        self._storage.remove(ids)

    def _decode(self, stored: StoredMessage) -> Message | MeterReadings:
        try:
            message: Message | MeterReadings = codec.decode(codec.MESSAGE, stored.content or b"")
        except ValueError as problem:
            raise refusal(
                "state-damaged",
                f"the state at {self._location} is damaged: message {stored.id} in its inbox cannot be read "
                f"({problem}). Delete {stored.place}, and run the command that sent it again",
            ) from None
        return message
