"""The PolicyBundle document: the power policies that a topology or a group runs under."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, model_validator

from reconciler.model.documents.fields import CapOrPercent, Limit, Names, Slowdown, StrictModel, Timeout
from reconciler.model.documents.throughput import Throughput
from reconciler.model.names import did_you_mean

DEFAULT_LEND_AFTER = 60

# In the order of NVML's profile ids, which are also the bits of a Redfish profile mask.
PROFILES = (
    "max-p", "max-q", "compute", "memory-bound", "network", "balanced", "llm-inference", "llm-training",
    "rbm", "dcpcie", "hmma-sparse", "hmma-dense", "sync-balanced", "hpc", "mig",
)  # fmt: skip


def _known_profiles(profiles: tuple[str, ...]) -> tuple[str, ...]:
    for profile in profiles:
        if profile not in PROFILES:
            hint = did_you_mean(profile, PROFILES)
            raise ValueError(f"{profile} is no workload profile{hint}; expected any of {', '.join(PROFILES)}")
    return profiles


def profile_mask(profiles: tuple[str, ...]) -> int:
    return sum(1 << PROFILES.index(profile) for profile in profiles)


def profile_names(mask: int) -> tuple[str, ...]:
    return tuple(profile for bit, profile in enumerate(PROFILES) if mask >> bit & 1)


Profiles = Annotated[Names, AfterValidator(_known_profiles)]


class ChipLimit(StrictModel):
    """The limit of one GPU or CPU: watts, or a percentage of its maximum."""

    target: CapOrPercent
    """What it requests."""
    floor: CapOrPercent | None = None
    """What it needs. Default: a GPU's hardware minimum, a CPU's target."""


class GpuLimit(ChipLimit):
    """The limit of one GPU: watts, or a percentage of its maximum."""

    max_slowdown: Slowdown | None = None
    """In place of `floor`: the floor is the lowest cap that the `throughput` curve says is at most this much slower."""

    @model_validator(mode="after")
    def _one_floor(self) -> Self:
        if self.floor is not None and self.max_slowdown is not None:
            raise ValueError("maxSlowdown stands in place of floor; expected one of them, not both")
        return self


class NodeLimit(StrictModel):
    """The limit of a whole node. Its GPUs share what overhead, memory and CPU caps leave."""

    target: Limit
    """What it requests."""
    floor: Limit | None = None
    """What it needs. Default: its hardware minimum."""


class Limits(StrictModel):
    """With both a GPU and a node limit, the lower target and the higher floor apply."""

    gpu: GpuLimit | None = None
    """For each GPU."""
    cpu: ChipLimit | None = None
    """For each CPU that can be capped."""
    node: NodeLimit | None = None
    """For each whole node."""


class Dpm(StrictModel):
    """Dynamic power management."""

    strategy: Literal["proportional", "lockstep"]
    """`proportional`: each GPU gives and regains power by itself. `lockstep`: all the group's GPUs move together."""


class Aggregate(StrictModel):
    """A budget over the bound nodes together."""

    limit: Limit
    """The most that they may carry."""


class Steering(StrictModel):
    """Following measured demand, under `watch`."""

    enabled: bool = True
    """Move watts from GPUs well under their cap to those pressed against it."""
    lend: bool | None = None
    """Lend the watts that the group's GPUs do not draw to throttled groups. Default: false."""
    lend_after: Timeout | None = None
    """How long watts must have gone unused before they are lent. Default: 60 seconds."""

    @property
    def lending_window(self) -> float:
        """In seconds; zero where it does not lend."""
        return (self.lend_after or DEFAULT_LEND_AFTER) if self.lend else 0


class PolicyBundleSpec(StrictModel):
    """Power policies. A group's bundle replaces its topology's type by type, and both aggregates hold."""

    limits: Limits = Limits.model_construct()
    """Targets and floors."""
    dpm: Dpm | None = None
    """With a strategy, a group may be lowered for a budget or for another group."""
    throughput: Throughput | None = None
    """A GPU's speed at each cap, such as `{400W: 80%, 700W: 100%}`, or the built-in `training` or `inference`."""
    aggregate: Aggregate | None = None
    """A limit on the bound nodes together."""
    steering: Steering | None = None
    """Whether caps follow measured demand."""
    workload_profiles: Profiles | None = None
    """Workload power profiles, for GPUs that support them."""
