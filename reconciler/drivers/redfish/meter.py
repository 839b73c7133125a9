"""Read a Redfish meter, and get the watts out of its reply unless they are stale or unreliable."""

import asyncio
import time
from datetime import UTC, datetime

from jsonpointer import JsonPointer, JsonPointerException

from reconciler.drivers.redfish.http.client import service_time
from reconciler.drivers.redfish.http.failure import Failure, NoAnswer
from reconciler.drivers.redfish.http.json_values import Body, Reply, part, power, text
from reconciler.drivers.redfish.http.service import Service
from reconciler.model.observed import MeterReading

_STALE_SECONDS = 120
_WATTS_PER_UNIT = {"w": 1, "watt": 1, "watts": 1, "kw": 1000, "va": 1, "v.a": 1}


class MeterService:
    """The meters behind one login. They take turns on one connection, since a PDU may have dozens."""

    def __init__(self, service: Service) -> None:
        self.service = service
        self._turn = asyncio.Lock()
        self._silent_at = 0.0
        self._silence = ""

    async def read(self, path: str, pointer: str) -> MeterReading:
        arrived = time.monotonic()
        async with self._turn:
            if self._silent_at > arrived:
                raise Failure(self._silence)  # The read ahead has just waited out the timeout.
            try:
                async with self.service.client() as client:
                    return meter_reading(await client.fetch(path), pointer)
            except NoAnswer as silence:
                self._silent_at, self._silence = time.monotonic(), str(silence)
                raise


def meter_reading(reply: Reply, pointer: str) -> MeterReading:
    if not reply.ok:
        return MeterReading(None, f"the meter answered {reply.summary()}")
    if (body := reply.json()) is None:
        return MeterReading(None, "the meter's reply is not JSON")
    try:
        path = JsonPointer(pointer)
        trail = [body]
        for step in path.parts:
            trail.append(path.walk(trail[-1], step))
    except (JsonPointerException, TypeError, ValueError):
        return MeterReading(None, f"the meter's reply has nothing at {pointer}")
    now = service_time(reply)
    for holder in trail[:-1]:
        if problem := _why_unreliable(part(holder), now):
            return MeterReading(None, problem)
    if (watts := power(trail[-1])) is None:
        return MeterReading(None, f"the meter's reply has no valid number of watts at {pointer}")
    units = text(part(trail[-2]).get("ReadingUnits")) if path.parts[-1:] == ["Reading"] else ""
    if units and units.lower() not in _WATTS_PER_UNIT:
        return MeterReading(None, f"the meter reads in {units}; expected W")
    return MeterReading(float(watts * _WATTS_PER_UNIT.get(units.lower(), 1)))


def _why_unreliable(resource: Body, now: datetime) -> str | None:
    # Health is no doubt: a sensor turns Critical exactly when its reading matters most.
    state = text(part(resource, "Status").get("State"))
    if state not in ("", "Enabled") or resource.get("Enabled") is False:
        return f"the meter is not enabled ({state})" if state not in ("", "Enabled") else "the meter is not enabled"
    try:
        taken = datetime.fromisoformat(text(resource.get("ReadingTime")))
    except ValueError:
        return None
    taken = taken if taken.tzinfo else taken.replace(tzinfo=UTC)
    # NVIDIA's BMCs show the epoch beside live readings.
    if taken.timestamp() != 0 and (now - taken).total_seconds() > _STALE_SECONDS:
        return f"the meter's reading is stale: over {_STALE_SECONDS}s old"
    return None
