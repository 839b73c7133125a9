"""Send instant queries to Prometheus servers, over connections that are kept open."""

import ssl
from collections.abc import AsyncIterator

import aiohttp
from yarl import URL

from reconciler import __version__
from reconciler.drivers.credentials import CredentialError, authorization_for
from reconciler.drivers.http import tls
from reconciler.drivers.http.connect_errors import why_not_connected
from reconciler.drivers.prometheus.reply import QueryFailed, Series, error_in, series_in
from reconciler.drivers.prometheus.settings import PrometheusQuery

# Under the 20 queries that a server runs at once by default, which leaves some for its dashboards and alerts.
_CONNECTIONS_PER_SERVER = 16
MAX_REPLY_BYTES = 64 << 20


class PrometheusClient:
    """It follows no redirect and no proxy setting, keeps no cookie, and leaves the timeout to its caller."""

    def __init__(self) -> None:
        self._session: aiohttp.ClientSession | None = None

    async def query(self, source: PrometheusQuery, promql: str) -> AsyncIterator[Series]:
        """This, or going through the series, may raise QueryFailed."""
        try:
            try:
                return series_in(await self._post(source, promql))
            except (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError) as problem:
                if isinstance(problem, aiohttp.ClientConnectorError):
                    raise
                # The server or a firewall may have dropped a connection that was kept open.
                return series_in(await self._post(source, promql))
        except (CredentialError, tls.CaFileError) as problem:
            raise QueryFailed(str(problem)) from None
        except aiohttp.ServerFingerprintMismatch:
            raise QueryFailed(tls.WRONG_CERTIFICATE) from None
        except aiohttp.ClientConnectorCertificateError as problem:
            assert isinstance(problem.certificate_error, ssl.SSLError)
            raise QueryFailed(why_not_connected(problem.certificate_error)) from None
        except aiohttp.ClientConnectorError as problem:
            raise QueryFailed(why_not_connected(problem.os_error)) from None
        except aiohttp.ClientResponseError:
            raise QueryFailed("the reply is not HTTP") from None
        except (aiohttp.InvalidURL, UnicodeError):
            raise QueryFailed("the host name or the query is not valid text") from None
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError):
            raise QueryFailed("the connection closed before the whole reply came") from None

    async def close(self) -> None:
        session, self._session = self._session, None
        if session:
            await session.close()

    async def _post(self, source: PrometheusQuery, promql: str) -> str:
        url = _query_url(source)
        login = {"Authorization": authorization_for(source.credentials, url.host or "")} if source.credentials else {}
        # The server is told the timeout too, so that it does not go on with a query that nobody waits for.
        form = {"query": promql, "timeout": f"{source.timeout:.3f}"}
        self._session = self._session or _new_session()
        post = self._session.post(url, data=form, headers=login, ssl=_trust(source, url), allow_redirects=False)
        async with post as response:
            text = await _text(response)
        if response.status != 200:
            raise QueryFailed(_why_refused(response.status, text, source))
        return text


def _new_session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, limit_per_host=_CONNECTIONS_PER_SERVER),
        headers={
            "Accept": "application/json",
            "Accept-Encoding": "identity",
            "User-Agent": f"reconciler/{__version__}",
        },
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(),
        auto_decompress=False,
    )


def _query_url(source: PrometheusQuery) -> URL:
    try:
        source.check_url(source.url)  # `validate` does too, but a caller in Python may have built the settings itself.
        return URL(source.url.rstrip("/") + "/api/v1/query")
    except ValueError as problem:
        raise QueryFailed(f"the URL is not valid: {problem}") from None


def _trust(source: PrometheusQuery, url: URL) -> aiohttp.Fingerprint | ssl.SSLContext | bool:
    if source.fingerprint:
        return aiohttp.Fingerprint(tls.pinned_digest(source.fingerprint))
    return tls.context(source) if url.scheme == "https" else True


async def _text(response: aiohttp.ClientResponse) -> str:
    content = bytearray()
    async for chunk in response.content.iter_any():
        content += chunk
        if len(content) > MAX_REPLY_BYTES:
            raise QueryFailed(f"the reply is over {MAX_REPLY_BYTES >> 20} MiB; narrow `query`")
    return content.decode(errors="replace")


def _why_refused(status: int, text: str, source: PrometheusQuery) -> str:
    if 300 <= status < 400:
        return f"Prometheus answered {status}, a redirect, which is never followed; set `url` to where it leads"
    if status in (401, 403):  # The body is not quoted, because a proxy may repeat the token in it.
        advice = f"credentials {source.credentials} were rejected" if source.credentials else "set `credentials`"
        return f"Prometheus answered {status}: {advice}"
    error = error_in(text)
    return f"Prometheus answered {status}" + (f": {error}" if error else "; check `url`" * (status < 500))
