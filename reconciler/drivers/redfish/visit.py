"""The requests of one call to one service: authentication, redirects and a little patience."""

import asyncio
import time
from collections.abc import Callable
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

from reconciler.drivers.redfish.bodies import Body, Reply
from reconciler.drivers.redfish.connection import Connection
from reconciler.drivers.redfish.failure import Failure, Unreadable
from reconciler.drivers.redfish.login import JSON, Login

_PATIENCE = 10.0
"""The seconds that one call may spend waiting to try again."""
_BACKOFF = (0.1, 0.3, 0.9)
_MAX_DETOURS = 4
_NOT_NOW = (429, 503)


class Visit:
    def __init__(self, connection: Connection, login: Login, may_write: Callable[[], bool]) -> None:
        self.address = connection.address
        self.timeout = connection.endpoint.timeout
        self.login = login
        self._connection = connection
        self._may_write = may_write
        self._patience = _PATIENCE
        self._retrying = True
        # Each request has its own timeout; this ends a walk of a service that answers each one just in time.
        self._reading_left = max(4 * self.timeout, 60)

    async def get(self, path: str, *, anonymous: bool = False) -> Body:
        reply = await self.fetch(path, anonymous=anonymous)
        if not reply.ok:
            raise Unreadable(f"the service answered {reply.summary()}", reply.status)
        if not isinstance(body := reply.json(), dict):
            raise Unreadable("the reply is not a JSON object")
        return body

    async def fetch(self, path: str, *, anonymous: bool = False) -> Reply:
        if self._reading_left <= 0:
            raise Failure("timed out: the service answers too slowly")
        started = time.monotonic()
        reply = await self.request("GET", path, None, None, self.timeout, anonymous=anonymous)
        self._reading_left -= time.monotonic() - started
        return reply

    async def request(
        self,
        method: str,
        path: str,
        extra: dict[str, str] | None,
        data: bytes | None,
        seconds: float,
        *,
        anonymous: bool = False,
    ) -> Reply:
        """Sent again only after a reply which says that it was not carried out, or if it is a GET."""
        reading = method == "GET"
        retries = detours = 0
        while True:
            headers = JSON if anonymous else await self.login.headers()
            if not reading:
                await self._clear_to_write()
            reply = await self._connection.send(method, path, headers | extra if extra else headers, data, seconds)
            status = reply.status
            if status < 300:
                if not anonymous:
                    self.login.accepted()
                return reply
            if status in _NOT_NOW or (reading and status in (500, 502, 504)):
                if not await self._wait_to_retry(reply, retries):
                    return reply
                retries += 1
                continue
            detours += 1
            if status == 401:
                if not anonymous:
                    await self.login.rejected()
                if detours > _MAX_DETOURS:
                    raise Failure("authentication failed (HTTP 401): new sessions are rejected")
                anonymous = False
            elif status in (307, 308) or (reading and status in (301, 302, 303)):
                target = self.address.resolve(reply.headers.get("Location"))
                if target is None or detours > _MAX_DETOURS:
                    raise Failure("the service redirects to another host or in a circle; the redirect was not followed")
                path = target
            else:
                return reply

    async def pause(self, seconds: float) -> bool:
        """Wait, unless this call has waited enough."""
        if seconds > self._patience:
            return False
        self._patience -= seconds
        await asyncio.sleep(seconds)
        return True

    async def _clear_to_write(self) -> None:
        # Connecting can take long, so the last word comes after it.
        if not self._connection.fit_to_write and self._may_write():
            await self._connection.open()
        if not self._may_write():
            raise Failure("not sent: writing was called off")

    async def _wait_to_retry(self, reply: Reply, retries: int) -> bool:
        # Once one request has used up its retries, the rest get none.
        self._retrying = self._retrying and retries < len(_BACKOFF)
        asked = retry_after(reply)
        if self._retrying and await self.pause(max(asked, _BACKOFF[retries])):
            return True
        if asked and reply.status in _NOT_NOW:
            raise Failure(f"the service is busy ({reply.summary()}) and asks to be left alone for now")
        return False


def retry_after(reply: Reply) -> float:
    header = reply.headers.get("Retry-After", "").strip()
    if header.replace(".", "", 1).isdecimal():
        return float(header)
    until = http_date(header)
    return max(0, (until - service_time(reply)).total_seconds()) if until else 0


def service_time(reply: Reply) -> datetime:
    """Now, by the service's own clock if it tells it: BMC clocks are often wrong."""
    return http_date(reply.headers.get("Date", "")) or datetime.now(UTC)


def http_date(header: str) -> datetime | None:
    try:
        moment = parsedate_to_datetime(header)
    except (ValueError, OverflowError):
        return None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
