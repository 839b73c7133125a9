"""Put fields, values and spelling hints into messages, without ever showing a secret."""

import json
import re
from collections.abc import Collection
from itertools import islice
from typing import Any

from reconciler.config.reading.line_numbers import FieldPath

_SECRET = re.compile(r"pass|pwd|secret|token|key|auth|cred|user|login", re.I)
_USERINFO = re.compile(r"(://)\S*@|^[^\s/]*:\S*@")
_QUERY = re.compile(r"(://[^?#\s]*[?#])\S+")


def looks_secret(key: object) -> bool:
    return bool(_SECRET.search(str(key)))


def without_secrets(text: str) -> str:
    """A URL's user, password and query are left out."""
    if "@" in text and "://" in text:
        text = f"{text[: text.index('://')]}://***@{text[text.rindex('@') + 1 :]}"
    return _QUERY.sub(r"\1***", _USERINFO.sub(r"\1***@", text))


def show_value(value: Any) -> str:
    """A mapping's values stay hidden, since any of them may be a secret."""
    if value is None:
        return "empty"
    if isinstance(value, dict):
        return "a mapping"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(show_value, value[:8])) + (", …]" if len(value) > 8 else "]")
    text = without_secrets(str(value)[:2000])
    text = text if len(text) <= 120 else text[:120] + "…"
    return text if text and text.isprintable() and text == text.strip() else json.dumps(text)


def show_path(path: FieldPath) -> str:
    return "".join(f"[{step}]" if isinstance(step, int) else f".{show_value(step)}" for step in path).removeprefix(".")


def show_some(names: Collection[str]) -> str:
    shown = ", ".join(islice(names, 12))
    return shown if len(names) <= 12 else f"{shown} and {len(names) - 12:,} more"
