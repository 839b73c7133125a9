"""One keep-alive HTTP connection to a service."""

import asyncio
import os
import socket
import ssl
from functools import lru_cache
from pathlib import Path

import aiohttp

from reconciler.drivers.redfish.address import Address
from reconciler.drivers.redfish.bodies import Reply
from reconciler.drivers.redfish.failure import Failure, Lost, Silence
from reconciler.model.documents.drivers import Endpoint

_MAX_REPLY_BYTES = 4 << 20
_KEEP_ALIVE = 300


class Connection:
    """Opens on first use, and again after `close`. It follows no redirect and no proxy setting."""

    def __init__(self, address: Address, endpoint: Endpoint) -> None:
        self.address = address
        self.endpoint = endpoint
        self._session: aiohttp.ClientSession | None = None

    async def send(self, method: str, path: str, headers: dict[str, str], data: bytes | None, seconds: float) -> Reply:
        session = self._session or self._open()
        url = self.address.url(path)
        try:
            # The slack lets a connection that was never made fail as such, since then nothing was sent.
            async with asyncio.timeout(seconds + 0.01):
                response = await session.request(method, url, headers=headers, data=data, allow_redirects=False)
                try:
                    return Reply(response.status, response.headers, await _content(response.content))
                finally:
                    response.release()
        except aiohttp.ConnectionTimeoutError:
            raise Failure(f"cannot connect: timed out after {self.endpoint.timeout:g}s") from None
        except TimeoutError:
            raise Silence(f"timed out: no answer within {seconds:g}s") from None
        except aiohttp.ServerFingerprintMismatch:
            raise Failure("the TLS certificate does not match `fingerprint`") from None
        except aiohttp.ClientConnectorCertificateError as problem:
            # What follows a comma names the host.
            reason = str(getattr(problem.certificate_error, "verify_message", "")).partition(",")[0]
            raise Failure(f"the TLS certificate is not trusted ({reason}); set `caFile` or `fingerprint`") from None
        except aiohttp.ClientConnectorError as problem:
            raise Failure(f"cannot connect: {_reason(problem.os_error)}") from None
        except (aiohttp.ClientConnectionError, OSError):
            raise Lost("the connection closed before a reply came") from None
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError):
            raise Lost("the reply is cut short or is not HTTP") from None
        except ValueError:
            raise Failure("the host name, or a header that the service gave, is not valid") from None

    async def close(self) -> None:
        session, self._session = self._session, None
        if session:
            await session.close()

    def _open(self) -> aiohttp.ClientSession:
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=self._trust(), limit=0, keepalive_timeout=_KEEP_ALIVE),
            timeout=aiohttp.ClientTimeout(connect=self.endpoint.timeout, ceil_threshold=float("inf")),
            cookie_jar=aiohttp.DummyCookieJar(),
            trust_env=False,
        )
        return self._session

    def _trust(self) -> ssl.SSLContext | aiohttp.Fingerprint | bool:
        endpoint = self.endpoint
        if endpoint.fingerprint:
            digits = endpoint.fingerprint.lower().removeprefix("sha256:").replace(":", "")
            return aiohttp.Fingerprint(bytes.fromhex(digits))
        if not endpoint.ca_file:
            return not endpoint.insecure
        try:
            path = Path(endpoint.ca_file).expanduser()
            return _authorities(path, path.stat().st_mtime_ns)
        except (OSError, ValueError, RuntimeError) as problem:
            readable = isinstance(problem, ssl.SSLError) or not isinstance(problem, OSError)
            reason = "expected a file of PEM certificates" if readable else problem.strerror  # type: ignore[union-attr]
            raise Failure(f"cannot use caFile {endpoint.ca_file}: {reason}") from None


@lru_cache(maxsize=32)
def _authorities(path: Path, _modified: int) -> ssl.SSLContext:
    return ssl.create_default_context(cafile=path)


async def _content(stream: aiohttp.StreamReader) -> bytes:
    content = bytearray()
    while not stream.at_eof():
        content += await stream.readany()
        if len(content) > _MAX_REPLY_BYTES:
            raise Lost(f"the reply is over {_MAX_REPLY_BYTES >> 20} MiB")
    return bytes(content)


def _reason(problem: OSError) -> str:
    if isinstance(problem, ssl.SSLError):
        return f"the TLS handshake failed ({problem.reason})"
    if isinstance(problem, socket.gaierror):
        return "the host name does not resolve"
    return os.strerror(problem.errno).lower() if problem.errno else "the host is unreachable"
