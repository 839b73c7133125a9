"""List every object of a kind in pages, and watch it from there. Every failure is raised as a Refusal."""

from collections.abc import Iterable, Iterator
from typing import Generic, NamedTuple

from msgspec import Raw, Struct
from msgspec.json import Decoder

from reconciler.model.diagnostics import refusal
from reconciler.schedulers.kueue.api_client import Cluster
from reconciler.schedulers.kueue.running.objects import Key, Kind, T

PAGE = 500
# The server ends each watch after this long. One that stays silent for the grace as well is on a dead connection.
WATCH_SECONDS, GRACE_SECONDS = 15, 5
_ATTEMPTS_TO_LIST = 3
_GONE = 410


class VersionExpired(Exception):
    """The server no longer knows what changed since that resource version."""


class Snapshot(NamedTuple, Generic[T]):
    objects: dict[Key, T]
    version: str


class Event(NamedTuple, Generic[T]):
    version: str
    changed: dict[Key, T | None]
    """None for an object that is gone. A bookmark changes nothing."""


class _Position(Struct, rename={"version": "resourceVersion", "next_page": "continue"}):
    version: str
    next_page: str = ""


class _Page(Struct):
    metadata: _Position
    items: list[Raw] | None


class _WatchLine(Struct):
    type: str
    object: Raw


class _Versioned(Struct):
    metadata: _Position


class _Status(Struct):
    code: int = 0
    message: str = ""


_decode_page, _decode_line = Decoder(_Page).decode, Decoder(_WatchLine).decode
_decode_versioned, _decode_status = Decoder(_Versioned).decode, Decoder(_Status).decode


def list_all(cluster: Cluster, kind: Kind[T]) -> Snapshot[T]:
    """The pages are all of one version. If that expires between two of them, it starts again."""
    for _ in range(_ATTEMPTS_TO_LIST):
        try:
            return _list_pages(cluster, kind)
        except VersionExpired:
            continue
    raise refusal("kueue-unreachable", f"cannot list {kind.name}s: the list expired before its last page, repeatedly")


def _list_pages(cluster: Cluster, kind: Kind[T]) -> Snapshot[T]:
    objects: dict[Key, T] = {}
    query = {"fieldSelector": kind.field_selector, "limit": str(PAGE)}
    while True:
        with cluster.stream(kind.name, query) as response:
            if response.status_code == _GONE:
                raise VersionExpired
            page = _decode_page(response.read())
            objects |= {key: found for key, found in map(kind.read, page.items or ()) if found is not None}
        if not page.metadata.next_page:
            return Snapshot(objects, page.metadata.version)
        query["continue"] = page.metadata.next_page


def watch(cluster: Cluster, kind: Kind[T], version: str) -> Iterator[Event[T]]:
    """What changes after `version`, until the server ends the watch. The first event only says that it has begun."""
    query = {
        "watch": "true",
        "fieldSelector": kind.field_selector,
        "resourceVersion": version,
        "allowWatchBookmarks": "true",
        "timeoutSeconds": str(WATCH_SECONDS),
    }
    with cluster.stream(kind.name, query, WATCH_SECONDS + GRACE_SECONDS) as response:
        if response.status_code == _GONE:
            raise VersionExpired
        yield Event(version, {})
        for line in _lines(response.iter_bytes()):
            yield _event(kind, _decode_line(line))


def _event(kind: Kind[T], line: _WatchLine) -> Event[T]:
    if line.type == "ERROR":
        status = _decode_status(line.object)
        if status.code == _GONE:
            raise VersionExpired
        raise refusal("kueue-unreachable", f"cannot watch {kind.name}s: {status.code} {status.message[:500]}")
    version = _decode_versioned(line.object).metadata.version
    if line.type == "BOOKMARK":
        return Event(version, {})
    key, found = kind.read(line.object)
    return Event(version, {key: None if line.type == "DELETED" else found})


def _lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """httpx's own would also split at U+0085, which an annotation may hold. A line that is cut off is dropped."""
    rest = b""
    for chunk in chunks:
        *lines, rest = (rest + chunk).split(b"\n")
        yield from filter(None, lines)
