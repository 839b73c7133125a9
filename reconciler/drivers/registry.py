"""Start each driver when it is first needed, since importing one can take as long as a small plan."""

import asyncio
from pkgutil import resolve_name
from typing import Any, Self, cast

from reconciler.drivers.protocol import Driver, MeterDriver
from reconciler.model.documents.drivers import DeviceSettings, DriverSettings, MeterSettings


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

    def _start(self, settings: DeviceSettings) -> Any:
        if settings.implementation not in self._started:
            self._started[settings.implementation] = resolve_name(settings.implementation)()
        return self._started[settings.implementation]
