"""Everything that the steps of a plan read, and none of them changes."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime

from reconciler.model.ledger import GroupRecord, Ledger
from reconciler.model.observed import Demand, MeterReading
from reconciler.model.site import Site
from reconciler.planner.budgets.matrix import LimitInForce
from reconciler.planner.inputs.devices import DeviceStates
from reconciler.planner.options import Options


@dataclass(frozen=True, eq=False)
class PlanInputs:
    site: Site
    ledger: Ledger
    now: datetime
    options: Options
    devices: DeviceStates
    began: DeviceStates
    """The devices before the pass wrote anything. Outside a pass, the same as `devices`."""
    records: Mapping[str, GroupRecord]
    """What the ledger says of each group, by its present name."""
    targets: Mapping[str, LimitInForce]
    """By element."""
    measured_limits: Mapping[str, LimitInForce]
    """By element: those that are held against its meter, and not against its caps."""
    meters: Mapping[str, MeterReading]
    demand: Demand | None = None
    jobs_unknown: bool = False
