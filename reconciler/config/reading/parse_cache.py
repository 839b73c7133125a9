"""Keep large files parsed between runs, in the user's cache folder. Losing any of it costs only time."""

import json
import os
from contextlib import suppress
from hashlib import blake2b
from pathlib import Path

from reconciler import __version__
from reconciler.config.reading.yaml_values import Expansion, ParsedFile

SMALLEST_KEPT = 64 * 1024
MOST_KEPT = 32


def _place(content: bytes) -> Path | None:
    home = os.environ.get("XDG_CACHE_HOME") or (os.environ.get("HOME") and f"{os.environ['HOME']}/.cache")
    if len(content) < SMALLEST_KEPT or not home or os.environ.get("RECONCILER_NO_CACHE"):
        return None
    return Path(home, "reconciler", blake2b(content, digest_size=20, key=__version__.encode()).hexdigest())


def recall(content: bytes) -> ParsedFile | None:
    with suppress(OSError, ValueError, TypeError, RecursionError):
        # What is read here decides caps, so it must be this user's own, and whole.
        if (place := _place(content)) and place.stat().st_uid == os.geteuid():
            digest, _, body = place.read_bytes().partition(b"\n")
            if digest == _digest(place, body):
                documents, expansion = json.loads(body)
                return ParsedFile([(data, line) for data, line in documents], [], Expansion(*expansion))
    return None


def remember(content: bytes, parsed: ParsedFile) -> None:
    """Only for a file of a valid config, which can hold no secret."""
    if place := _place(content):
        with suppress(OSError):
            place.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            body = json.dumps(
                [parsed.documents, parsed.expansion], separators=(",", ":"), check_circular=False
            ).encode()
            place.write_bytes(_digest(place, body) + b"\n" + body)
            for old in sorted(place.parent.iterdir(), key=lambda kept: kept.stat().st_mtime)[:-MOST_KEPT]:
                old.unlink()


def _digest(place: Path, body: bytes) -> bytes:
    return blake2b(body, digest_size=16, key=place.name.encode()).hexdigest().encode()
