"""A lock on a file, which the kernel frees when its holder dies. The file's text names the holder."""

import fcntl
import os
import threading
import time
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from reconciler.model.units import format_time
from reconciler.state import forks
from reconciler.state.sqlite.folder import make_folder

# Long enough for a waiter that the kernel has woken to take the lock before its last holder asks again.
_HANDOVER_SECONDS = 0.02


class FileLock:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._descriptor: int | None = None
        self._waiter: _Waiter | None = None
        self._released_at = float("-inf")
        self.last_holder_died = False
        """The lock still had a name in it when it was taken, so its last holder never released it."""

    def acquire(self, holder: str, timeout: float) -> bool:
        deadline = time.monotonic() + timeout
        if timeout > 0:
            time.sleep(max(0, self._released_at + _HANDOVER_SECONDS - time.monotonic()))
        while (descriptor := self._take(deadline)) is not None:
            if self._is_at_path(descriptor):
                self._descriptor, self.last_holder_died = descriptor, os.fstat(descriptor).st_size > 0
                with suppress(OSError):  # on a full disk the lock still works, without a name
                    os.ftruncate(descriptor, 0)
                    os.pwrite(descriptor, f"{holder} since {format_time(datetime.now(UTC))}".encode(), 0)
                return True
            _close(descriptor)
        return False

    def release(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            with suppress(OSError):
                os.ftruncate(descriptor, 0)
            _close(descriptor)
            self._released_at = time.monotonic()

    def held(self) -> bool:
        """A lock on a file that was deleted or replaced keeps nobody out."""
        descriptor = self._descriptor  # read once, since another thread may release it
        return descriptor is not None and self._is_at_path(descriptor)

    def recorded_holder(self) -> str:
        try:
            return self._path.read_text(errors="replace")
        except OSError:
            return ""

    def holder(self) -> str:
        for _ in range(10):  # a process that has only just taken the lock has not recorded its name yet
            if text := self.recorded_holder():
                return text
            time.sleep(0.01)
        return ""

    def _is_at_path(self, descriptor: int) -> bool:
        try:
            return os.path.samestat(os.fstat(descriptor), self._path.stat())
        except OSError:
            return False

    def _take(self, deadline: float) -> int | None:
        make_folder(self._path.parent)
        descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o666)
        forks.keep_from_children(descriptor)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as problem:
            if not isinstance(problem, BlockingIOError):
                _close(descriptor)
                raise
        else:
            return descriptor
        if deadline <= time.monotonic():
            _close(descriptor)
            return None
        if self._waiter and self._waiter.resume(descriptor):
            _close(descriptor)
        else:
            self._waiter = _Waiter(descriptor)
        return self._waiter.wait(deadline - time.monotonic())


class _Waiter:
    """A place in the kernel's queue. flock has no timeout, so a thread blocks in it, and outlives a wait given up."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._wanted = True
        self._failure: OSError | None = None
        self._mutex = threading.Lock()
        self._done = threading.Event()
        threading.Thread(target=self._block, name="state-lock", daemon=True).start()

    def resume(self, same_file_as: int) -> bool:
        """Take the place up again if it is still there, so that a watcher's retries do not pile up threads."""
        with self._mutex:
            self._wanted = not self._done.is_set() and os.path.sameopenfile(self._descriptor, same_file_as)
            return self._wanted

    def wait(self, seconds: float) -> int | None:
        try:
            self._done.wait(min(seconds, threading.TIMEOUT_MAX))
        except BaseException:
            if self._stop_wanting():
                _close(self._descriptor)
            raise
        if not self._stop_wanting():
            return None
        if self._failure:
            _close(self._descriptor)
            raise self._failure
        return self._descriptor

    def _stop_wanting(self) -> bool:
        with self._mutex:
            self._wanted = False
            return self._done.is_set()

    def _block(self) -> None:
        try:
            fcntl.flock(self._descriptor, fcntl.LOCK_EX)
        except OSError as problem:
            self._failure = problem
        with self._mutex:
            self._done.set()
            if not self._wanted:
                _close(self._descriptor)


def _close(descriptor: int) -> None:
    with suppress(OSError):
        # Closing alone would leave it with a child that is between fork and exec.
        fcntl.flock(descriptor, fcntl.LOCK_UN)
    forks.forget(descriptor)
    os.close(descriptor)
