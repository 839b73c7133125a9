"""The DeviceModel document: what one kind of server holds and draws."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from reconciler.model.documents.fields import Cap, Name, StrictModel, Watts


class Chips(StrictModel):
    """Identical processors whose power can be capped."""

    count: Annotated[int, Field(ge=0, le=256)]
    """How many a node has."""
    min: Cap
    """The lowest cap that one accepts."""
    max: Cap
    """The highest cap that one accepts."""

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.min > self.max:
            raise ValueError(f"min {self.min}W is above max {self.max}W; expected min at or below max")
        return self


class Gpus(Chips):
    """A node's GPUs."""

    idle: Cap | None = None
    """The cap of a GPU in no group, unless its topology's bundle sets one. Default: `min`."""

    @model_validator(mode="after")
    def _idle_in_range(self) -> Self:
        if self.idle is not None and not self.min <= self.idle <= self.max:
            raise ValueError(f"idle {self.idle}W is outside the range; expected {self.min}W to {self.max}W")
        return self


class DeviceModelSpec(StrictModel):
    """One kind of server. A document replaces the built-in model of the same name."""

    flavor: Name
    """The GPU type that allocations and placements ask for, such as `h100`."""
    gpus: Gpus
    """The GPUs of one node."""
    cpus: Chips | None = None
    """Only for CPUs that can be capped; others belong in `overhead`."""
    memory: Watts = 0
    """Worst-case draw of the node's memory."""
    overhead: Watts = 0
    """Worst-case draw of everything else in the node."""

    @property
    def cpu_count(self) -> int:
        return self.cpus.count if self.cpus else 0
