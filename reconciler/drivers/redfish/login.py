"""Prove who we are to one service, in the fewest requests and without locking the account.

Basic authentication costs no request and leaves nothing open, so it comes first. A scheme that is turned down gets the
second and last attempt only if it has worked before, and otherwise the other does. That recovers from a stray 401,
and from a service with only one scheme.
"""

import asyncio
import base64
import contextlib
import time

from pydantic_core import to_json

from reconciler.drivers.credentials import Credential, CredentialError, credential_for
from reconciler.drivers.redfish.bodies import Reply, part
from reconciler.drivers.redfish.connection import Connection
from reconciler.drivers.redfish.failure import Failure

JSON = {"Accept": "application/json", "Accept-Encoding": "identity", "OData-Version": "4.0"}
SENDING = {"Content-Type": "application/json"}

_ATTEMPTS = 2
# Twice the 30 s in which recorded BMCs count failures toward a lockout.
_COOL_OFF = 60
_PARTING_SECONDS = 3


class Login:
    def __init__(self, connection: Connection) -> None:
        self.by_session = False
        self.sessions_path = f"{connection.address.root}/SessionService/Sessions"
        self._connection = connection
        self._credential: Credential | None = None
        self._basic = JSON
        self._basic_works = self._session_works = False
        self._token: dict[str, str] | None = None
        self._session_path: str | None = None
        self._opening: asyncio.Task[Reply] | None = None
        self._obstacle = ""
        self._rejections = 0
        self._rejected_at = 0.0

    @property
    def in_session(self) -> bool:
        return bool(self._session_path or self._opening)

    def recall_sessions(self) -> None:
        """An earlier command found that sessions work where Basic did not."""
        self.by_session = self._session_works = True

    def prepare(self) -> None:
        """Before each visit: find the credential, and fail while a rejected one cools off."""
        if name := self._connection.endpoint.credentials:
            try:
                credential = credential_for(name, self._connection.address.host)
            except CredentialError as problem:
                raise Failure(str(problem)) from None
            if credential != self._credential:
                pair = base64.b64encode(f"{credential.username}:{credential.password}".encode()).decode()
                self._credential, self._basic = credential, JSON | {"Authorization": f"Basic {pair}"}
                self._rejections = 0
        if not self._credential or time.monotonic() - self._rejected_at > _COOL_OFF:
            self._rejections = 0
        self._check_attempts()

    async def headers(self) -> dict[str, str]:
        while self.by_session and self._credential and not self._token:
            # A session that opens after we stopped listening could never be closed.
            self._opening = self._opening or asyncio.create_task(self._open(self._credential))
            try:
                reply = await asyncio.shield(self._opening)
            finally:
                if self._opening and self._opening.done():
                    self._opening = None
            if not self._token:
                self.by_session = self._session_works and reply.status == 401
                self._obstacle = f"; a session got {reply.summary()}" if reply.status in (429, 503) else ""
                if reply.status in (400, 401, 403):
                    self._count_rejection()
        return self._token or self._basic

    def accepted(self) -> None:
        self._rejections = 0
        self._basic_works = self._basic_works or not self._token

    async def rejected(self) -> None:
        """After a 401: get ready for another try, or fail."""
        if self._token:
            await self.leave()  # It may only have expired, and no password was wrong.
        else:
            self.by_session = not self._basic_works
            self._count_rejection()

    async def leave(self) -> None:
        """End the session, if there is one."""
        seconds = min(self._connection.endpoint.timeout, _PARTING_SECONDS)
        if opening := self._opening:
            self._opening = None
            with contextlib.suppress(Failure, TimeoutError):
                await asyncio.wait_for(opening, seconds)
        for pause in (0, 0.1, 0.4):
            if not (self._token and self._session_path):
                break
            await asyncio.sleep(pause)
            try:
                status = (await self._connection.send("DELETE", self._session_path, self._token, None, seconds)).status
            except Failure:
                break
            # One 401 may be a stray; a second means that the session has expired.
            if status not in (429, 500, 502, 503) and (status != 401 or pause):
                break
        self._token = self._session_path = None

    async def _open(self, credential: Credential) -> Reply:
        connection = self._connection
        body = to_json({"UserName": credential.username, "Password": credential.password})
        reply = await connection.send("POST", self.sessions_path, JSON | SENDING, body, connection.endpoint.timeout)
        if reply.ok and (token := reply.headers.get("X-Auth-Token")):
            self._token, self._session_works = JSON | {"X-Auth-Token": token}, True
            links = (reply.headers.get("Location"), part(reply.json()).get("@odata.id"))
            self._session_path = next(filter(None, map(connection.address.resolve, links)), None)
        return reply

    def _count_rejection(self) -> None:
        self._rejections += 1
        self._rejected_at = time.monotonic()
        self._check_attempts()

    def _check_attempts(self) -> None:
        if self._rejections >= _ATTEMPTS:
            name = self._connection.endpoint.credentials
            if not name:
                raise Failure("authentication is required (HTTP 401); set `credentials`")
            raise Failure(f"authentication failed (HTTP 401): credentials {name} were rejected{self._obstacle}")
