"""What a change would cost one group."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class GroupCost:
    """`group` is None for the GPUs in no group."""

    group: str | None
    priority: int | None
    watts_before: int
    watts_after: int
    throughput_before: float | None
    throughput_after: float | None
    """Estimates, as in `GroupReport.throughput`."""
