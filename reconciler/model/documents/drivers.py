"""What the settings of every driver and meter have in common. Each kind adds its own fields in its own package."""

from typing import TYPE_CHECKING, Annotated, ClassVar

from pydantic import Field

from reconciler.model.documents.fields import StrictModel

NODE_PLACEHOLDER = "{node}"

Credentials = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$")]


class InvalidSetting(Exception):
    """A value that has the right type and still cannot be used. The message follows the key: "is 0; expected …"."""

    def __init__(self, key: str, message: str, code: str = "invalid-value") -> None:
        super().__init__(message)
        self.key, self.code = key, code


class DeviceSettings(StrictModel):
    """A subclass has a field `type`, whose one value is the name of its entry point."""

    implementation: ClassVar[str]
    """The class that does the work, as `package.module:Class`. It is imported at first use, and takes no arguments."""

    if TYPE_CHECKING:
        type: str

    def address_of(self, node: str) -> str | None:
        """Where a node is reached, as the same text however it is written, so that no two nodes share a device.

        It may raise InvalidSetting, which `validate` reports. For a meter, `node` is empty.
        """
        return None


class DriverSettings(DeviceSettings):
    """How a node is reached. Subclasses are registered in the entry point group `reconciler.drivers`."""

    real: ClassVar[bool] = True
    """Whether it reaches hardware."""
    can_cap_cpus: ClassVar[bool] = True
    """If not, a node's CPUs count at their maximum."""

    @property
    def longest_write(self) -> float:
        """Seconds for which the driver waits for the answer to one write."""
        return 0

    def persistence(self, node: str, hint: str) -> tuple[bool, str] | None:
        """For `doctor`: whether all is done to keep the caps, and a sentence that says so. `hint` is a reading's."""
        return None


class MeterSettings(DeviceSettings):
    """How a meter is reached. Subclasses are registered in the entry point group `reconciler.meters`."""


class TelemetrySettings(DeviceSettings):
    """Where every GPU's draw is read. Subclasses are registered in the entry point group `reconciler.telemetry`."""
