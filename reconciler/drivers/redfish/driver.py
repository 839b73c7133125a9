"""The Redfish driver's entry point: send each read or write to the right BMC or meter."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable, Sequence
from functools import partial

from reconciler.drivers.protocol import WriteProgress
from reconciler.drivers.redfish.http.address import Address, meter_address, service_address
from reconciler.drivers.redfish.http.failure import Failure
from reconciler.drivers.redfish.http.pool import ConnectionPool
from reconciler.drivers.redfish.http.service import Service
from reconciler.drivers.redfish.meter import MeterService
from reconciler.drivers.redfish.read.chips import read_chip, read_node
from reconciler.drivers.redfish.read.inventory_check import InventoryCheck
from reconciler.drivers.redfish.settings import Endpoint, RedfishMeterSettings, RedfishSettings
from reconciler.drivers.redfish.write.batch import write_node
from reconciler.drivers.redfish.write.pending_write import PendingWrite
from reconciler.model.documents.drivers import MeterSettings
from reconciler.model.observed import MeterReading, NodeReading, Write, WriteResult
from reconciler.model.site import Node


class Redfish:
    """Implements `Driver` and `MeterDriver`."""

    def __init__(self) -> None:
        self._pool: ConnectionPool | None = None
        self._nodes: dict[str, Service] = {}
        self._meters: dict[Hashable, MeterService] = {}
        self._retiring: set[asyncio.Task[None]] = set()

    async def read(self, node: Node, hint: str = "", *, cpus: bool = False, profiles: bool = False) -> NodeReading:
        return await self._read(node, hint, partial(read_node, cpus=cpus, profiles=profiles))

    async def read_one(self, node: Node, chip_id: str, hint: str = "") -> NodeReading:
        return await self._read(node, hint, partial(read_chip, chip_id=chip_id))

    async def write(
        self,
        node: Node,
        writes: Sequence[Write],
        may_write: Callable[[], bool],
        hint: str = "",
        *,
        cut: bool = False,
        progress: WriteProgress | None = None,
    ) -> list[WriteResult]:
        assert isinstance(node.driver, RedfishSettings)
        if not writes:
            return []
        pending_writes = [PendingWrite(write, progress) for write in writes]
        problem = "the GPUs were renumbered during the write"
        try:
            async with self._service(node).inventory_check(hint, may_write, cut=cut) as inventory_check:
                await write_node(inventory_check, pending_writes, node.driver.write_timeout)
        except Failure as failure:
            problem = str(failure)
        return [pending.finish(problem) for pending in pending_writes]

    async def read_meter(self, meter: MeterSettings) -> MeterReading:
        assert isinstance(meter, RedfishMeterSettings)
        try:
            address = meter_address(meter)
            trust = meter.credentials, meter.ca_file, meter.fingerprint, meter.insecure, meter.timeout
            key = (address.origin, address.prefix, *trust) if meter.credentials else meter
            if key not in self._meters:
                self._meters[key] = MeterService(self._new_service(address, meter))
            return await self._meters[key].read(address.path, meter.pointer)
        except Failure as problem:
            return MeterReading(None, str(problem))

    async def close(self) -> None:
        services = [*self._nodes.values(), *(meters.service for meters in self._meters.values())]
        self._nodes, self._meters, self._pool = {}, {}, None
        closing = asyncio.gather(*(service.close() for service in services), *self._retiring)
        try:
            await asyncio.shield(closing)
        except asyncio.CancelledError:
            await closing  # It is brief, and a BMC has room for few sessions.
            raise

    async def _read(
        self, node: Node, hint: str, read: Callable[[InventoryCheck], Awaitable[NodeReading]]
    ) -> NodeReading:
        try:
            service = self._service(node)
        except Failure as problem:
            return NodeReading(error=str(problem))
        try:
            async with service.inventory_check(hint) as inventory_check:
                reading = await read(inventory_check)
        except Failure as problem:
            reading = NodeReading(error=str(problem))
        return reading._replace(hint=service.hint() or hint)

    def _service(self, node: Node) -> Service:
        assert isinstance(node.driver, RedfishSettings)
        if service := self._nodes.get(node.name):
            if service.endpoint is node.driver or service.endpoint == node.driver:
                return service
            retiring = asyncio.create_task(self._nodes.pop(node.name).retire())
            self._retiring.add(retiring)
            retiring.add_done_callback(self._retiring.discard)
        service = self._nodes[node.name] = self._new_service(service_address(node.driver, node.name), node.driver)
        return service

    def _new_service(self, address: Address, endpoint: Endpoint) -> Service:
        self._pool = self._pool or ConnectionPool()
        return Service(address, endpoint, self._pool)
