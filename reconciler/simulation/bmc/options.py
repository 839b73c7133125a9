"""The simulator's options, and the records that it keeps of requests and writes."""

import ssl
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from reconciler.simulation.bmc.trace import Trace


@dataclass(frozen=True)
class BmcAccount:
    username: str
    password: str = field(repr=False)
    schemes: tuple[Literal["basic", "session"], ...] = ("basic", "session")
    max_sessions: int = 8
    lockout_after: int = 3
    lockout_seconds: float = 30


@dataclass(frozen=True)
class BmcOptions:
    latency: float = 0
    """Seconds before each reply."""
    login: BmcAccount | None = None
    tls: ssl.SSLContext | None = None
    page_size: int | None = None
    expand: bool = False
    persistence: bool = False
    """Offer persistent limits and show the requested limit, as a GB300 does and an H100 does not."""
    profiles: int | None = None
    """The mask of supported workload profiles. None offers no such resource."""
    trace: Trace | None = None
    """Every GPU's demand, each from an offset of its own. Without one, a GPU wants its maximum."""
    speed: float = 1
    log_size: int | None = 100_000
    """How many requests and writes are remembered."""


class SeenRequest(NamedTuple):
    name: str
    """The node or the metered element."""
    method: str
    path: str


class StoredWrite(NamedTuple):
    """A write that changed, or rewrote, a cap."""

    node: str
    cpu: bool
    number: int
    uuid: str
    before: int
    after: int
