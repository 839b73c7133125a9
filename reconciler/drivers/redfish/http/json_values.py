"""Pick values out of a service's JSON, in which anything may be missing or of the wrong type."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from pydantic_core import from_json

Body = dict[str, Any]

_NOTHING: Body = {}
_MAX_WATTS = 1e10


class Reply(NamedTuple):
    status: int
    headers: Mapping[str, str]
    content: bytes

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    def json(self) -> Any:
        try:
            return from_json(self.content.removeprefix(b"\xef\xbb\xbf"))
        except ValueError:
            return None

    def messages(self) -> list[Body]:
        body = self.json()
        lists = (part(body, "error").get("@Message.ExtendedInfo"), part(body).get("@Message.ExtendedInfo"))
        return [part(item) for found in (*lists, part(body).get("Messages")) for item in items(found)]

    def has_error_code(self, code: str) -> bool:
        """Whether this is an internal error with one of NVIDIA's codes, given in lower case."""
        arguments = (value for message in self.messages() for value in items(message.get("MessageArgs")))
        return self.status == 500 and any(text(value).lower() == code for value in arguments)

    @property
    def device_busy(self) -> bool:
        return self.status == 500 and self.has_error_code("0x50a")

    def summary(self) -> str:
        """The status and the message's id. Its text is left out: a service may echo a secret or its own name."""
        names = (text(message.get("MessageId")).rpartition(".")[2] for message in self.messages())
        name = next((name for name in names if name.isalnum() and name != "Success"), "")
        return f"HTTP {self.status} {name}".rstrip()


def part(body: object, *keys: str) -> Body:
    """The object under these keys, or an empty one."""
    for key in keys:
        body = body.get(key) if isinstance(body, dict) else None
    return body if isinstance(body, dict) else _NOTHING


def items(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def text(value: object) -> str:
    return value.strip()[:100] if isinstance(value, str) and value.isprintable() else ""


def power(value: Any) -> float | None:
    """A believable number of watts."""
    return value if type(value) in (int, float) and 0 <= value < _MAX_WATTS else None


def mask(value: object) -> int | None:
    try:
        bits = int(value, 16) if isinstance(value, str) and len(value) <= 66 else -1
    except ValueError:
        return None
    return bits if bits >= 0 else None
