"""The result of placement: which GPUs each group is to hold, and why the others get none."""

from dataclasses import dataclass, field

from reconciler.model.diagnostics import Diagnostic
from reconciler.model.ledger import GroupRecord, GroupStatus
from reconciler.model.plan import Move
from reconciler.model.site import Holding
from reconciler.planner.inputs.holdings import difference


@dataclass(frozen=True, eq=False)
class PlacementResult:
    wanted: dict[str, Holding]
    """The GPUs that each group is to have, if it gets the power."""
    records: dict[str, GroupRecord]
    """The ledger's records, without what their groups have lost."""
    turned_away: dict[str, tuple[GroupStatus, str]] = field(default_factory=dict)
    """Groups that do not get the GPUs they ask for, and why. One that is also in `wanted` runs on what it had."""
    moves: list[Move] = field(default_factory=list)
    diagnostics: list[Diagnostic] = field(default_factory=list)
    served: list[str] = field(default_factory=list)
    """The groups whose requests were given GPUs, in their order."""
    guaranteed: set[str] = field(default_factory=set)
    """Those of them that kept their tenant within its guarantee."""
    reclaimers: set[str] = field(default_factory=set)
    """Those of them that somebody was preempted for."""
    admitted_last: set[str] = field(default_factory=set)
    """Those that ask for their power after all others, whatever their priority."""
    required: dict[str, Holding | None] = field(default_factory=dict)
    """As in `GroupRecord`, for the groups whose placement was worked out."""
    power_mattered: bool = False
    """Whether a lack of power ruled out any node."""
    stamp: str = ""

    def held_by(self, group: str) -> Holding:
        return self.records[group].gpus if group in self.records else {}

    def gained_by(self, group: str) -> Holding:
        return difference(self.wanted[group], self.held_by(group))
