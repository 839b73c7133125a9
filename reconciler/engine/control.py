"""How the outside watches and stops a pass."""

import asyncio
import getpass
import os
import socket
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import TypeVar

from reconciler.model.diagnostics import refusal

T = TypeVar("T")

Progress = Callable[[str, int], AbstractContextManager[Callable[[], None]]]
"""Given a label and a number of nodes, yields what to call as each is done."""


@contextmanager
def no_progress(_label: str, _total: int) -> Iterator[Callable[[], None]]:
    yield lambda: None


@dataclass(eq=False)
class Stop:
    asked: asyncio.Event = field(default_factory=asyncio.Event)
    """Start no further step."""
    at_once: bool = False
    """Send no further write either. Those already sent are still read back."""

    async def sleep(self, seconds: float) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self.asked.wait(), seconds)

    async def unless_asked(self, work: Awaitable[T]) -> T:
        """For work that changes nothing, and so can be dropped at any point."""
        working, waiting = asyncio.ensure_future(work), asyncio.ensure_future(self.asked.wait())
        try:
            await asyncio.wait([working, waiting], return_when=asyncio.FIRST_COMPLETED)
            if not working.done():
                raise refusal("interrupted", "stopped before anything was written")
            return working.result()
        finally:
            working.cancel()
            waiting.cancel()
            await asyncio.wait([working])


def clock() -> datetime:
    return datetime.now(UTC)


def whoami() -> str:
    try:
        user = getpass.getuser()
    except (KeyError, OSError):
        user = f"uid {os.getuid()}"
    return f"{user}@{socket.gethostname()}"


def holder(command: str) -> str:
    """How this process is named to whoever is refused the lock."""
    return f"reconciler {command} (pid {os.getpid()}, {whoami()})"
