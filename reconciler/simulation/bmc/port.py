"""Listen for HTTP on one loopback port, and count its connections."""

import asyncio
import errno
import os
import ssl
from collections.abc import Awaitable, Callable

from aiohttp import web

from reconciler.model.diagnostics import refusal

Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]


class Port:
    def __init__(self, handler: Handler) -> None:
        self.url = ""
        self.accepted = 0
        self._http = web.Server(handler, access_log=None)
        self._listener: asyncio.Server | None = None

    @property
    def open_connections(self) -> int:
        return len(self._http.connections)

    async def listen(self, host: str, port: int, tls: ssl.SSLContext | None = None) -> None:
        try:
            self._listener = await asyncio.get_running_loop().create_server(self._accept, host, port, ssl=tls)
        except OSError as problem:
            reason = os.strerror(problem.errno) if problem.errno else str(problem)
            advice = "; raise `ulimit -Hn` to twice the number of nodes" if problem.errno == errno.EMFILE else ""
            raise refusal("cannot-listen", f"cannot listen on {host} port {port}: {reason}{advice}") from None
        if not self._listener.sockets:
            raise refusal("cannot-listen", f"cannot open a socket on {host}; is `ulimit -Hn` too low for this site?")
        address = f"[{host}]" if ":" in host else host
        self.url = f"{'https' if tls else 'http'}://{address}:{self._listener.sockets[0].getsockname()[1]}"

    async def close(self) -> None:
        if self._listener:
            self._listener.close()
        for connection in self._http.connections:
            if connection.transport:
                connection.transport.abort()
        await self._http.shutdown(0.01)

    def _accept(self) -> web.RequestHandler:
        self.accepted += 1
        return self._http()
