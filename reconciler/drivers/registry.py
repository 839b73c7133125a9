"""Start each driver when it is first needed, since importing one can take as long as a small plan."""

import asyncio
from collections.abc import Sequence
from pkgutil import resolve_name
from typing import Any, Self, cast

from reconciler.drivers.protocol import Driver, MeterDriver, TelemetryDriver
from reconciler.model.documents.drivers import DeviceSettings, DriverSettings, MeterSettings, TelemetrySettings
from reconciler.model.observed import MeterReading, NodeReading, TelemetryReading, Write, WriteResult
from reconciler.model.site import Node


class DriverRegistry:
    """Has one instance of each implementation, for all the nodes and meters that name it."""

    def __init__(self) -> None:
        self._started: dict[str, Any] = {}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.gather(*(driver.close() for driver in self._started.values()))

    def driver(self, settings: DriverSettings) -> Driver:
        return cast(Driver, self._start(settings))

    def meter_driver(self, settings: MeterSettings) -> MeterDriver:
        return cast(MeterDriver, self._start(settings))

    def telemetry_driver(self, settings: TelemetrySettings) -> TelemetryDriver:
        return cast(TelemetryDriver, self._start(settings))

    def _start(self, settings: DeviceSettings) -> Any:
        if settings.implementation not in self._started:
            try:
                driver = resolve_name(settings.implementation)()
            except (Exception, SystemExit) as problem:
                driver = _BrokenDriver(
                    f"{settings.implementation} cannot be loaded: {type(problem).__name__}: {problem}"
                )
            self._started[settings.implementation] = driver
        return self._started[settings.implementation]


class _BrokenDriver:
    """Makes the devices of a driver that cannot start look unreachable, so that the others are still served."""

    def __init__(self, why: str) -> None:
        self._why = why

    async def read(self, *_: object, **__: object) -> NodeReading:
        return NodeReading(error=self._why)

    read_one = read

    async def write(self, node: Node, writes: Sequence[Write], *_: object, **__: object) -> list[WriteResult]:
        return [WriteResult(write, "refused", detail=self._why) for write in writes]

    async def read_meter(self, meter: MeterSettings) -> MeterReading:
        return MeterReading(None, self._why)

    async def read_draws(self, source: TelemetrySettings) -> TelemetryReading:
        return TelemetryReading(problem=self._why)

    async def close(self) -> None:
        pass
