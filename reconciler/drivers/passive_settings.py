"""The settings of the two drivers that reach no hardware: `sim` and `none`."""

from typing import Literal

from reconciler.model.documents.drivers import DriverSettings


class SimSettings(DriverSettings):
    """Simulated GPUs, which start at their maximum and keep their caps beside the state."""

    real = False

    type: Literal["sim"]
    """The kind of driver."""


class NoDriverSettings(DriverSettings):
    """A node that is never contacted, and is counted at its maximum."""

    real = False

    type: Literal["none"]
    """The kind of driver."""
