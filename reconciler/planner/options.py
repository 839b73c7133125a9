"""What a caller may ask of a plan beyond the usual."""

from dataclasses import dataclass
from datetime import datetime

from reconciler.model.ledger import Ledger
from reconciler.model.observed import Observed


@dataclass(frozen=True)
class Options:
    rebalance: bool = False
    """Share the power as if the ledger held no grants."""
    began: tuple[Ledger, Observed] | None = None
    """When planning again in the middle of a pass: what was known at its start. Actions are net from there."""
    read_at: datetime | None = None
    """When the devices were read, where that was before `now`."""
    measured: bool = False
    """Let meters and steering act, as under `watch`."""
