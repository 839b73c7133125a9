"""The verdict: whether the site has been seen to be within its limits."""

from typing import Literal, NamedTuple

Verdict = Literal["compliant", "unknown", "over"]


class Assessment(NamedTuple):
    """The verdict on the whole site, with its grounds."""

    verdict: Verdict
    reason: str
    """A clause with no full stop, such as `rack-a is 400 W over its limit of 20,000 W`. It may hold users' names."""
    oldest_reading_seconds: float | None = None
    """The age of the oldest reading of a node that the verdict rests on. None where no node was read."""
    doubtful_nodes: tuple[str, ...] = ()
    """Those that were not read, or whose latest read or write failed."""
    cannot_enforce: str | None = None
    """Why `watch` cannot enforce the limits just now."""
