"""What a limit that is still to come will do when it starts."""

from dataclasses import dataclass
from datetime import datetime

from reconciler.model.reports.group_cost import GroupCost


@dataclass(frozen=True, slots=True)
class TargetPreview:
    name: str
    element: str
    limit: float | None
    """None for an outage."""
    start: datetime
    load_before: float
    load: float
    """The element's, after the present plan and at that start."""
    met: bool
    costs: tuple[GroupCost, ...]
    """The groups that would have fewer watts than after the present plan, most important first."""
