"""The inbox of a state folder: a file `inbox-SEQUENCE-ID.json` for each message, which appears whole, by a rename.

A sender takes the number after the highest one present. Two senders that overlap may take the same number, and then
their ids decide the order. No sender ever waits for another.
"""

import os
import re
import secrets
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from reconciler.state.database import unavailable
from reconciler.state.inbox_storage import ID_PATTERN, InboxListing, StoredMessage
from reconciler.state.sqlite.folder import make_folder, sync_folder

_NAME = re.compile(rf"inbox-([0-9]+)-({ID_PATTERN})\.json")
_DRAFT_KEPT_SECONDS = 3600


class _MessageFile(NamedTuple):
    sequence: int
    id: str
    name: str


class InboxFiles:
    def __init__(self, folder: Path, location: str) -> None:
        self._folder = folder
        self._location = location

    def add(self, item_id: str, content: bytes) -> None:
        with self._errors_as_refusals("store a message in"):
            make_folder(self._folder)
            if all(file.id != item_id for file in self._files()):
                self._write(item_id, content)
            sync_folder(self._folder)

    def list(self, known: Collection[str]) -> InboxListing:
        messages: dict[str, StoredMessage] = {}
        with self._errors_as_refusals("read"):
            files = self._files()
            if any(file.id not in known for file in files):
                # A scan of a folder that is being added to can find a message and miss the one stored before it.
                files = tuple(file for file in self._files() if file <= files[-1])
            for file in files:
                path = self._folder / file.name
                with suppress(FileNotFoundError):  # taken since the scan
                    age = time.time() - path.stat().st_mtime
                    content = None if file.id in known else path.read_bytes()
                    messages.setdefault(file.id, StoredMessage(file.id, f"the file {file.name}", age, content))
        return InboxListing(tuple(messages.values()))

    def has(self, item_id: str) -> bool:
        with self._errors_as_refusals("read"):
            return any(file.id == item_id for file in self._files())

    def remove(self, ids: Collection[str]) -> None:
        with self._errors_as_refusals("write"):
            for file in self._files():
                if file.id in ids:
                    with suppress(OSError):  # one that cannot be removed must not keep the others
                        (self._folder / file.name).unlink()
            self._remove_abandoned_drafts()

    def _write(self, item_id: str, content: bytes) -> None:
        draft = self._folder / f"inbox-{secrets.token_hex(8)}.new"
        try:
            with draft.open("xb") as output:
                output.write(content)
                output.flush()
                os.fsync(output.fileno())
            sequence = max((file.sequence for file in self._files()), default=0) + 1
            draft.rename(self._folder / f"inbox-{sequence:06}-{item_id}.json")
        except BaseException:
            with suppress(OSError):
                draft.unlink()
            raise

    def _files(self) -> tuple[_MessageFile, ...]:
        try:
            names = os.listdir(self._folder)  # noqa: PTH208 (this runs many times a second)
        except FileNotFoundError:
            return ()
        matches = filter(None, map(_NAME.fullmatch, names))
        return tuple(sorted(_MessageFile(int(match[1]), match[2], match[0]) for match in matches))

    def _remove_abandoned_drafts(self) -> None:
        """Those of senders that were killed before the rename."""
        for draft in self._folder.glob("inbox-*.new"):
            with suppress(OSError):
                if time.time() - draft.stat().st_mtime > _DRAFT_KEPT_SECONDS:
                    draft.unlink()

    @contextmanager
    def _errors_as_refusals(self, verb: str) -> Iterator[None]:
        try:
            yield
        except OSError as problem:
            raise unavailable(self._location, verb, problem.strerror) from None
