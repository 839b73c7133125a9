"""A simulated BMC's one account: Basic authentication, sessions and lockout."""

import base64
import secrets
import time
from typing import Any

from aiohttp import web

from reconciler.simulation.bmc.options import BmcAccount
from reconciler.simulation.bmc.replies import failure, reply
from reconciler.simulation.bmc.resources import SESSIONS


class Accounts:
    """Without a login, everyone is let in."""

    def __init__(self, login: BmcAccount | None) -> None:
        self.login = login
        self.sessions: dict[str, str] = {}
        """Token to URI."""
        self.failures = 0
        """Wrong passwords, ever."""
        self._in_a_row = 0
        self._locked_until = 0.0

    def admits(self, request: web.BaseRequest) -> bool:
        if not (login := self.login):
            return True
        if token := request.headers.get("X-Auth-Token"):
            return token in self.sessions
        if "basic" not in login.schemes or not (header := request.headers.get("Authorization")):
            return False
        expected = base64.b64encode(f"{login.username}:{login.password}".encode()).decode()
        return self._attempt(login, header == f"Basic {expected}")

    def open_session(self, body: dict[str, Any]) -> web.Response:
        if login := self.login:
            if "session" not in login.schemes:
                return failure(405, "OperationNotAllowed")
            if not self._attempt(
                login, (body.get("UserName"), body.get("Password")) == (login.username, login.password)
            ):
                return failure(401, "ResourceAtUriUnauthorized")
            if len(self.sessions) >= login.max_sessions:
                return failure(503, "SessionLimitExceeded")
        token, uri = secrets.token_hex(16), f"{SESSIONS}/{secrets.token_hex(4)}"
        self.sessions[token] = uri
        return reply({"@odata.id": uri}, 201, {"X-Auth-Token": token, "Location": uri})

    def close_session(self, path: str) -> web.Response:
        if path not in self.sessions.values():
            return failure(404, "ResourceNotFound")
        self.sessions = {token: uri for token, uri in self.sessions.items() if uri != path}
        return web.Response(status=204)

    def _attempt(self, login: BmcAccount, right: bool) -> bool:
        self._in_a_row = 0 if right else self._in_a_row + 1
        self.failures += not right
        if self._in_a_row >= login.lockout_after:
            self._locked_until = time.monotonic() + login.lockout_seconds
        return right and time.monotonic() >= self._locked_until
