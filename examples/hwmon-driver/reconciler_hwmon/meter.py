"""Read an element's draw from one hwmon file."""

from pathlib import Path

from reconciler.model.documents.drivers import MeterSettings
from reconciler.model.observed import MeterReading
from reconciler_hwmon.settings import HwmonMeterSettings
from reconciler_hwmon.sysfs import describe, in_thread, read_watts


class HwmonMeter:
    async def read_meter(self, meter: MeterSettings) -> MeterReading:
        assert isinstance(meter, HwmonMeterSettings)
        try:
            return MeterReading(await in_thread(meter.timeout, read_watts, Path(meter.file)))
        except (OSError, ValueError) as problem:
            return MeterReading(None, describe(problem))

    async def close(self) -> None:
        """No file stays open between calls."""
