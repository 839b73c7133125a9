"""What the engine asks of a driver."""

from collections.abc import Callable, Sequence
from typing import Protocol

from reconciler.model.observed import NodeReading, Write, WriteResult
from reconciler.model.site import Node


class Driver(Protocol):
    """Serves every node of its kind. Calls for different nodes run at once, and the driver bounds how many.

    Calls for one node may overlap too, and are then served in turn. A device's fault is a value and never an
    exception, and every call ends by the node's own timeouts.
    """

    async def read(self, node: Node, hint: str = "", *, cpus: bool = False, profiles: bool = False) -> NodeReading:
        """Read every GPU's cap and draw, and on request the CPUs and the workload profiles. Writes nothing."""

    async def write(
        self, node: Node, writes: Sequence[Write], may_write: Callable[[], bool], hint: str = ""
    ) -> list[WriteResult]:
        """Send these writes by id and read them back; one result for each, in order.

        `may_write` is asked just before every send, retries included. Once it says no, nothing more is sent.
        """

    async def close(self) -> None:
        """End every session, connection and child process."""
