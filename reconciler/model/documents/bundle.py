"""The PolicyBundle document: the power policies that a topology or a group runs under."""

from typing import Annotated, Literal

from pydantic import AfterValidator

from reconciler.model.documents.fields import CapOrPercent, Limit, Names, StrictModel
from reconciler.model.names import did_you_mean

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


class NodeLimit(StrictModel):
    """The limit of a whole node. Its GPUs share what overhead, memory and CPU caps leave."""

    target: Limit
    """What it requests."""
    floor: Limit | None = None
    """What it needs. Default: its hardware minimum."""


class Limits(StrictModel):
    """With both a GPU and a node limit, the lower target and the higher floor apply."""

    gpu: ChipLimit | None = None
    """For each GPU."""
    cpu: ChipLimit | None = None
    """For each CPU that can be capped."""
    node: NodeLimit | None = None
    """For each whole node."""


class Dpm(StrictModel):
    """Dynamic power management."""

    strategy: Literal["proportional"]
    """GPUs of one priority give and regain power in proportion."""


class Aggregate(StrictModel):
    """A budget over the bound nodes together."""

    limit: Limit
    """The most that they may carry."""


class Steering(StrictModel):
    """Following measured demand, under `watch`."""

    enabled: bool = True
    """Move watts from GPUs well under their cap to those pressed against it."""


class PolicyBundleSpec(StrictModel):
    """Power policies. A group's bundle replaces its topology's type by type, and both aggregates hold."""

    limits: Limits = Limits.model_construct()
    """Targets and floors."""
    dpm: Dpm | None = None
    """With a strategy, a group may be lowered for a budget or for another group."""
    aggregate: Aggregate | None = None
    """A limit on the bound nodes together."""
    steering: Steering | None = None
    """Whether caps follow measured demand."""
    workload_profiles: Profiles | None = None
    """Workload power profiles, for GPUs that support them."""
