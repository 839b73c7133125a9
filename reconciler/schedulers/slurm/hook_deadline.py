"""A hook's time limit. Slurm sets none by default, and holds the job for as long as the hook runs."""

import threading
from collections.abc import Callable
from time import monotonic

# The last of the time is for ending well: reading back what was sent, logging out, and withdrawing the job.
_SHARE_FOR_ENDING = 0.25
_MOST_FOR_ENDING = 10


class Deadline:
    """`expired` is called from another thread, so that it comes whatever the hook is blocked in."""

    def __init__(self, seconds: float, expired: Callable[[], None]) -> None:
        self._began, self._expired = monotonic(), expired
        self._start(seconds)

    def change(self, seconds: float) -> None:
        """It still counts from the beginning."""
        self.cancel()
        self._start(seconds)

    def cancel(self) -> None:
        self._timer.cancel()

    @property
    def to_stop(self) -> float:
        """Seconds until no more work is begun."""
        return self._until(1)

    @property
    def to_abandon(self) -> float:
        """Seconds until the writes in flight are no longer waited for."""
        return self._until(0.6)

    def _until(self, ending_left: float) -> float:
        ending = min(self.seconds * _SHARE_FOR_ENDING, _MOST_FOR_ENDING)
        return max(0, self._began + self.seconds - ending * ending_left - monotonic())

    def _start(self, seconds: float) -> None:
        self.seconds = seconds
        self._timer = threading.Timer(self._until(0), self._expired)
        self._timer.daemon = True
        self._timer.start()
