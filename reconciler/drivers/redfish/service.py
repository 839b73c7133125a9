"""What is kept of one BMC or meter from call to call."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable

from reconciler.drivers.redfish.address import Address
from reconciler.drivers.redfish.connection import Connection
from reconciler.drivers.redfish.failure import Failure, Silence
from reconciler.drivers.redfish.inventory import Inventory, from_hint, to_hint
from reconciler.drivers.redfish.login import Login
from reconciler.drivers.redfish.pool import Pool
from reconciler.drivers.redfish.survey import Survey
from reconciler.drivers.redfish.visit import Visit
from reconciler.model.documents.drivers import Endpoint


class Service:
    def __init__(self, address: Address, endpoint: Endpoint, pool: Pool) -> None:
        self.connection = Connection(address, endpoint)
        self.known_caps: dict[str, int | None] = {}
        self._login = Login(self.connection)
        self._pool = pool
        self._lock = asyncio.Lock()
        self._inventory: Inventory | None = None
        self._silent_at = 0.0
        self._silence = ""

    def hint(self) -> str:
        if not self._inventory:
            return ""
        self._inventory.by_session = self._login.by_session
        return to_hint(self._inventory, self.connection.address)

    @contextlib.asynccontextmanager
    async def visit(self, may_write: Callable[[], bool] = lambda: False) -> AsyncIterator[Visit]:
        """Wait for this service's turn, and then for a connection's. No timeout runs meanwhile."""
        arrived = time.monotonic()
        async with self._lock:
            if self._silent_at > arrived:
                raise Failure(self._silence)  # The call ahead has just waited out the timeout.
            self._login.prepare()
            async with self._pool.turn(self.connection):
                try:
                    yield Visit(self.connection, self._login, may_write)
                except Silence as silence:
                    self._silent_at, self._silence = time.monotonic(), str(silence)
                    raise

    @contextlib.asynccontextmanager
    async def survey(self, hint: str, may_write: Callable[[], bool] = lambda: False) -> AsyncIterator[Survey]:
        async with self.visit(may_write) as visit:
            if hint and not self._inventory and (inventory := from_hint(hint, visit.address)):
                self._inventory, self._login.sessions_path = inventory, inventory.sessions_path
                if inventory.by_session and inventory.fresh(visit.address):
                    self._login.recall_sessions()
            survey = Survey(visit, self._inventory)
            try:
                yield survey
            finally:
                self._inventory = survey.inventory

    async def retire(self) -> None:
        """Close once the calls under way have ended."""
        async with self._lock:
            await self.close()

    async def close(self) -> None:
        try:
            if self._login.in_session:
                async with self._pool.turn(self.connection):
                    await self._login.leave()
        finally:
            self.connection.close()
