"""Bound how many calls a driver runs at once, without making a cut wait for the others."""

import asyncio
from collections import Counter, deque
from typing import Literal

CallKind = Literal["cut", "ordinary", "extra"]
"""An `extra` slot is a further one for a call that is running already."""


class CallLimit:
    """Cuts go first, and a quarter of the slots is kept for them in case hung calls fill the rest."""

    def __init__(self, total: int, most_of_a_kind: int) -> None:
        self.in_use = 0
        self._total = total
        self._unreserved = total - (total + 2) // 4
        self._most_of_a_kind = most_of_a_kind
        self._running: Counter[CallKind] = Counter()
        self._queues: dict[CallKind, deque[asyncio.Future[None]]] = {"cut": deque(), "ordinary": deque()}

    async def take(self, kind: Literal["cut", "ordinary"]) -> None:
        turn = asyncio.get_running_loop().create_future()
        self._queues[kind].append(turn)
        self._admit()
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():
                self.give_back(kind)
            raise

    def take_extra(self, most_in_use: int) -> bool:
        """Only a slot that nobody is waiting for."""
        if self.in_use >= min(most_in_use, self._unreserved) or any(self._queues.values()):
            return False
        self._count("extra", 1)
        return True

    def give_back(self, kind: CallKind) -> None:
        self._count(kind, -1)
        self._admit()

    def _admit(self) -> None:
        for kind, queue in self._queues.items():
            limit = self._total if kind == "cut" else self._unreserved
            while queue:
                if not queue[0].cancelled():
                    if self.in_use >= limit or self._running[kind] >= self._most_of_a_kind:
                        return
                    self._count(kind, 1)
                    queue[0].set_result(None)
                queue.popleft()

    def _count(self, kind: CallKind, change: int) -> None:
        self._running[kind] += change
        self.in_use += change
