"""What a driver's author supplies: a fake device that the tests can inspect and break."""

from abc import ABC, abstractmethod
from collections.abc import Mapping


class FakeDevice(ABC):
    """Each test gets a new, healthy one. The methods are called from the driver's event loop, so keep them quick."""

    @abstractmethod
    def settings(self, timeout: float) -> Mapping[str, object]:
        """The `driver` or `meter` of a config that reaches this device, with every timeout at so many seconds."""

    @abstractmethod
    def make_unreachable(self) -> None:
        """Fail every request at once, as a machine that is switched off does."""

    @abstractmethod
    def hang(self) -> None:
        """Answer no request until `heal`."""

    @abstractmethod
    def heal(self) -> None:
        """End every fault. A request that was hanging may now take effect."""

    def open_connections(self) -> int:
        """How many connections, sessions and child processes the driver holds. Override it if there can be any."""
        return 0


class FakeNode(FakeDevice):
    """A node with at least three GPUs, each at its default cap and able to go at least 30 W lower."""

    @abstractmethod
    def caps(self) -> list[int]:
        """Each GPU's cap in watts, in index order, taken from the device itself and not through the driver."""

    @abstractmethod
    def hang_writes_to_first_gpu(self) -> None:
        """Leave writes to GPU 0 unanswered until `heal`. Reads, and writes to other GPUs, still work."""

    @abstractmethod
    def refuse_writes(self) -> None:
        """Answer every write with an error which means that nothing changed, such as "permission denied"."""

    @abstractmethod
    def ignore_writes(self) -> None:
        """Answer every write with success, and change nothing."""


class FakeMeter(FakeDevice):
    @abstractmethod
    def set_watts(self, watts: float) -> None:
        """Make this the reading."""

    @abstractmethod
    def lose_reading(self) -> None:
        """Go on answering, but with no usable number."""
