"""Tell systemd that the loop is still turning, so that it restarts a `watch` that could no longer cut."""

import os
import socket
from contextlib import suppress
from math import inf
from time import monotonic


class Watchdog:
    """Does nothing unless the unit sets `WatchdogSec`."""

    def __init__(self) -> None:
        self._address, microseconds = os.environ.get("NOTIFY_SOCKET", ""), os.environ.get("WATCHDOG_USEC", "")
        self._period = int(microseconds) / 1e6 / 4 if self._address and microseconds.isdecimal() else inf
        self._fed_at = -inf

    def feed(self) -> None:
        if self._period < inf and monotonic() - self._fed_at >= self._period:
            self._fed_at = monotonic()
            # A leading @ names a socket in the abstract namespace.
            address = "\0" + self._address[1:] if self._address.startswith("@") else self._address
            with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as connection:
                connection.sendto(b"WATCHDOG=1", socket.MSG_DONTWAIT, address)
