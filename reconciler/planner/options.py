"""The options of a plan."""

from dataclasses import dataclass
from typing import NamedTuple

from reconciler.model.ledger import CapTable


class CapsBeforePass(NamedTuple):
    """The caps before a pass wrote anything. Its actions are net changes from here."""

    stored: CapTable
    """As the ledger had them."""
    found: CapTable
    """As the devices had them."""


@dataclass(frozen=True)
class Options:
    rebalance: bool = False
    """Share the power as if the ledger held no grants."""
    began: CapsBeforePass | None = None
    """Given by a pass, whose ledger already holds all that it has read and written."""
    measured: bool = False
    """Let meters and steering act, as under `watch`."""
    follow_meters: bool = True
    """False where the caller keeps the ledger's excursions up to date itself."""
    steering: bool = True
    """False where the draws observed are too old to steer by."""
