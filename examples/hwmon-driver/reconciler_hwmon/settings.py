"""What a config may say about the driver and the meter. Every command imports this, so it imports little."""

import posixpath
from typing import Literal

from reconciler.model.documents.drivers import DriverSettings, InvalidSetting, MeterSettings
from reconciler.model.documents.fields import Timeout


class HwmonSettings(DriverSettings):
    """Cap GPUs through Linux's hwmon files."""

    implementation = "reconciler_hwmon.driver:HwmonDriver"
    can_cap_cpus = False

    type: Literal["hwmon"]
    """The kind of driver."""
    folder: str
    """Holds hwmon0, hwmon1 and so on, as /sys/class/hwmon does. `{node}` stands for the node's name."""
    timeout: Timeout = 5
    """How long one read or write may take."""

    @property
    def longest_write(self) -> float:
        return self.timeout

    def address_of(self, node: str) -> str:
        if not self.folder.startswith("/"):
            raise InvalidSetting("folder", f"is {self.folder!r}; expected an absolute path")
        return posixpath.normpath(self.folder.replace("{node}", node))


class HwmonMeterSettings(MeterSettings):
    """Read an element's draw from one hwmon file."""

    implementation = "reconciler_hwmon.meter:HwmonMeter"

    type: Literal["hwmon"]
    """The kind of meter."""
    file: str
    """A file that holds microwatts, such as /sys/class/hwmon/hwmon4/power1_average."""
    timeout: Timeout = 5
    """How long one read may take."""
