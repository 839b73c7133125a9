"""Cache the parsed form of large YAML files between runs, in the user's cache folder. It is safe to delete."""

import json
import os
from contextlib import suppress
from hashlib import blake2b
from pathlib import Path

from reconciler import __version__
from reconciler.config.reading.yaml_values import Expansion, ParsedFile

_MIN_FILE_BYTES = 64 * 1024
_MAX_CACHED_FILES = 32


def _cache_file(content: bytes) -> Path | None:
    home = os.environ.get("XDG_CACHE_HOME") or (os.environ.get("HOME") and f"{os.environ['HOME']}/.cache")
    if len(content) < _MIN_FILE_BYTES or not home or os.environ.get("RECONCILER_NO_CACHE"):
        return None
    return Path(home, "reconciler", blake2b(content, digest_size=20, key=__version__.encode()).hexdigest())


def recall(content: bytes) -> ParsedFile | None:
    with suppress(OSError, ValueError, TypeError, RecursionError):
        # What is read here decides caps, so it must be this user's own, and whole.
        if (path := _cache_file(content)) and path.stat().st_uid == os.geteuid():
            digest, _, body = path.read_bytes().partition(b"\n")
            if digest == _digest(path, body):
                documents, expansion = json.loads(body)
                return ParsedFile([(data, line) for data, line in documents], [], Expansion(*expansion))
    return None


def remember(content: bytes, parsed: ParsedFile) -> None:
    """Call this only for a file of a valid config, since an invalid one may hold a secret."""
    if path := _cache_file(content):
        with suppress(OSError):
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            body = json.dumps(
                [parsed.documents, parsed.expansion], separators=(",", ":"), check_circular=False
            ).encode()
            path.write_bytes(_digest(path, body) + b"\n" + body)
            for old in sorted(path.parent.iterdir(), key=lambda kept: kept.stat().st_mtime)[:-_MAX_CACHED_FILES]:
                old.unlink()


def _digest(path: Path, body: bytes) -> bytes:
    return blake2b(body, digest_size=16, key=path.name.encode()).hexdigest().encode()
