"""Share the process's open files among the connections."""

import asyncio
import contextlib
import resource
from collections import OrderedDict
from collections.abc import AsyncIterator

from reconciler.drivers.redfish.connection import Connection

# With more at once, requests would spend their timeouts waiting for the processor.
_MAX_AT_ONCE = 2048
_FILES_WANTED = 1 << 20
_FILES_FOR_OTHERS = 48


def raise_file_limit() -> int:
    """Raise the soft limit on open files to the hard one, and return the limit then in force."""
    soft, hard = (_FILES_WANTED if n < 0 else n for n in resource.getrlimit(resource.RLIMIT_NOFILE))
    with contextlib.suppress(ValueError, OSError):
        wanted = max(soft, min(hard, _FILES_WANTED))
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
        return wanted
    return soft


class Pool:
    """Bounds the connections in use, and closes the longest idle when no file is left for a new one."""

    def __init__(self) -> None:
        # A quarter is left to the other drivers, the state and the status page.
        self._capacity = max(1, (raise_file_limit() - _FILES_FOR_OTHERS) * 3 // 4)
        self._turns = asyncio.Semaphore(min(self._capacity, _MAX_AT_ONCE))
        self._busy = 0
        self._idle: OrderedDict[Connection, None] = OrderedDict()

    @contextlib.asynccontextmanager
    async def turn(self, connection: Connection) -> AsyncIterator[None]:
        async with self._turns:
            self._idle.pop(connection, None)
            self._busy += 1
            try:
                if self._busy + len(self._idle) > self._capacity:
                    self._idle.popitem(last=False)[0].close()
                    await asyncio.sleep(0)  # The loop frees a socket in its next round.
                yield
            finally:
                self._busy -= 1
                self._idle[connection] = None
