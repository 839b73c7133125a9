"""Show a value from the config in a message, without ever showing a secret."""

import json
import re
from typing import Any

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
