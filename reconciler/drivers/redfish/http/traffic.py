"""Track the requests in flight to one service, and notice when it can take only one at a time."""

import asyncio
import time
from dataclasses import dataclass

SLOW = 0.25
"""Seconds without an answer after which a request is slow."""

_REMEMBERED_SECONDS = 1800
_SENT_TOGETHER = 0.1


@dataclass(slots=True, eq=False)
class InFlight:
    timeout: asyncio.Timeout
    seconds: float
    sent_at: float
    sent_alone: bool


class Traffic:
    def __init__(self) -> None:
        self.sent = 0
        self.overlaps = 0
        """How many requests were sent while another was in flight."""
        self.one_at_a_time_until = 0
        """By the wall clock, since a hint carries it to the next command."""
        self._in_flight: list[InFlight] = []
        self._waiting: list[asyncio.Event] = []
        self._abandoned_until = 0.0
        self._usual_seconds = SLOW
        self._last_sent_at = self._last_answered_at = 0.0
        self._answered_in_turn = 0

    @property
    def busy(self) -> bool:
        return bool(self._in_flight)

    @property
    def maybe_busy(self) -> bool:
        """The service may also still be at work on a request that was cancelled."""
        return self.busy or time.monotonic() < self._abandoned_until

    @property
    def one_at_a_time(self) -> bool:
        until = self.one_at_a_time_until
        return until > 0 and 0 < until - time.time() <= _REMEMBERED_SECONDS

    def use_one_at_a_time(self) -> None:
        """The service has shown that it cannot take requests side by side."""
        if not self.one_at_a_time:
            self.one_at_a_time_until = int(time.time()) + _REMEMBERED_SECONDS

    def begin(self, timeout: asyncio.Timeout, seconds: float) -> InFlight:
        request = InFlight(timeout, seconds, time.monotonic(), not self._in_flight)
        self.sent += 1
        self.overlaps += not request.sent_alone
        self._in_flight.append(request)
        return request

    def end(self, request: InFlight) -> None:
        self._in_flight.remove(request)
        if self._waiting and not self._in_flight:
            self._waiting[0].set()

    def abandoned(self, request: InFlight) -> None:
        self._abandoned_until = request.sent_at + request.seconds

    def served(self, request: InFlight) -> None:
        """The service may have kept later requests queued behind this one, so their timeouts start again."""
        now = time.monotonic()
        self._abandoned_until = 0
        if request.sent_alone:
            self._usual_seconds, self._answered_in_turn = max(SLOW, now - request.sent_at), 0
        else:
            self._look_for_queueing(request, now)
        for other in self._in_flight:
            if (
                other is not request
                and request.sent_at < other.sent_at + _SENT_TOGETHER
                and not other.timeout.expired()
            ):
                other.timeout.reschedule(asyncio.get_running_loop().time() + other.seconds)

    async def wait_for_quiet(self, seconds: float, *, cut: bool) -> None:
        """Wait until no request is in flight and it is this one's turn, but no longer than `seconds`."""
        if not self.maybe_busy and (cut or not self._waiting):
            return
        turn = asyncio.Event()
        self._waiting.insert(0 if cut else len(self._waiting), turn)
        try:
            async with asyncio.timeout(seconds):
                while not turn.is_set() or self._in_flight:
                    turn.clear()
                    await turn.wait()
        except TimeoutError:
            pass
        finally:
            self._waiting.remove(turn)

    def _look_for_queueing(self, request: InFlight, now: float) -> None:
        """Requests that were sent together are answered together, unless the service works through them in turn."""
        together = abs(request.sent_at - self._last_sent_at) < _SENT_TOGETHER
        in_turn = together and now - self._last_answered_at > 0.75 * self._usual_seconds
        self._answered_in_turn = self._answered_in_turn + 1 if in_turn else 0
        self._last_sent_at, self._last_answered_at = request.sent_at, now
        if self._answered_in_turn >= 2:
            self.use_one_at_a_time()
