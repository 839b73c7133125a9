"""A hook's time limit. Slurm sets none by default, and holds the job for as long as the hook runs."""

import threading
from collections.abc import Callable
from time import monotonic

# The last quarter of the time, at most 10 s, is kept for reading back writes, logging out and withdrawing the job.
_CLEANUP_SHARE = 0.25
_MAX_CLEANUP_SECONDS = 10


class Deadline:
    """Calls `expired` from another thread when time is up, so that it fires even if the hook is blocked."""

    def __init__(self, seconds: float, expired: Callable[[], None]) -> None:
        self._began, self._expired = monotonic(), expired
        self._start(seconds)

    def change(self, seconds: float) -> None:
        """The new limit also counts from when the hook began."""
        self.cancel()
        self._start(seconds)

    def cancel(self) -> None:
        self._timer.cancel()

    @property
    def to_stop(self) -> float:
        """Seconds until the hook must stop starting new work."""
        return self._until(1)

    @property
    def to_abandon(self) -> float:
        """Seconds until the hook must stop waiting for writes in flight."""
        return self._until(0.6)

    def _until(self, cleanup_share_left: float) -> float:
        cleanup = min(self.seconds * _CLEANUP_SHARE, _MAX_CLEANUP_SECONDS)
        return max(0, self._began + self.seconds - cleanup * cleanup_share_left - monotonic())

    def _start(self, seconds: float) -> None:
        self.seconds = seconds
        self._timer = threading.Timer(self._until(0), self._expired)
        self._timer.daemon = True
        self._timer.start()
