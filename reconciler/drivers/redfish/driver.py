"""The Redfish driver."""

import asyncio
from collections.abc import Callable, Hashable, Sequence

from reconciler.drivers.redfish.address import Address, meter_address, service_address
from reconciler.drivers.redfish.failure import Failure
from reconciler.drivers.redfish.meter import meter_reading
from reconciler.drivers.redfish.pool import Pool
from reconciler.drivers.redfish.reading import read_node
from reconciler.drivers.redfish.service import Service
from reconciler.drivers.redfish.writing import Job, Writer
from reconciler.model.documents.drivers import Endpoint, Meter, RedfishDriver
from reconciler.model.observed import MeterReading, NodeReading, Write, WriteResult
from reconciler.model.site import Node


class Redfish:
    def __init__(self) -> None:
        self._pool: Pool | None = None
        self._nodes: dict[str, Service] = {}
        self._meters: dict[Hashable, Service] = {}
        self._retiring: set[asyncio.Task[None]] = set()

    async def read(self, node: Node, hint: str = "", *, cpus: bool = False, profiles: bool = False) -> NodeReading:
        try:
            service = self._service(node)
        except Failure as problem:
            return NodeReading(error=str(problem))
        try:
            async with service.survey(hint) as survey:
                reading = await read_node(survey, service.known_caps, cpus=cpus, profiles=profiles)
        except Failure as problem:
            reading = NodeReading(error=str(problem))
        return reading._replace(hint=service.hint() or hint)

    async def write(
        self, node: Node, writes: Sequence[Write], may_write: Callable[[], bool], hint: str = ""
    ) -> list[WriteResult]:
        assert isinstance(node.driver, RedfishDriver)
        if not writes:
            return []
        jobs = [Job(write) for write in writes]
        problem = "the GPUs were renumbered during the write"
        try:
            service = self._service(node)
            async with service.survey(hint, may_write) as survey:
                await Writer(survey, node.driver.write_timeout, service.known_caps).run(jobs)
        except Failure as failure:
            problem = str(failure)
        return [job.result(problem) for job in jobs]

    async def read_meter(self, meter: Meter) -> MeterReading:
        try:
            address = meter_address(meter)
            # Meters behind one login take turns, or together they would try a wrong password too often.
            trust = meter.credentials, meter.ca_file, meter.fingerprint, meter.insecure, meter.timeout
            key = (address.origin, address.prefix, *trust) if meter.credentials else meter
            if key not in self._meters:
                self._meters[key] = self._new_service(address, meter)
            async with self._meters[key].visit() as visit:
                return meter_reading(await visit.fetch(address.path), meter.pointer)
        except Failure as problem:
            return MeterReading(None, str(problem))

    async def close(self) -> None:
        services = [*self._nodes.values(), *self._meters.values()]
        self._nodes, self._meters, self._pool = {}, {}, None
        closing = asyncio.gather(*(service.close() for service in services), *self._retiring)
        try:
            await asyncio.shield(closing)
        except asyncio.CancelledError:
            await closing  # It is brief, and a BMC has room for few sessions.
            raise

    def _service(self, node: Node) -> Service:
        assert isinstance(node.driver, RedfishDriver)
        if service := self._nodes.get(node.name):
            if service.connection.endpoint is node.driver or service.connection.endpoint == node.driver:
                return service
            retiring = asyncio.create_task(self._nodes.pop(node.name).retire())
            self._retiring.add(retiring)
            retiring.add_done_callback(self._retiring.discard)
        service = self._nodes[node.name] = self._new_service(service_address(node.driver, node.name), node.driver)
        return service

    def _new_service(self, address: Address, endpoint: Endpoint) -> Service:
        self._pool = self._pool or Pool()
        return Service(address, endpoint, self._pool)
