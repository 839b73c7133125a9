"""What `watch` remembers of devices that keep giving trouble."""

from collections import deque
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from time import monotonic

from reconciler.model.diagnostics import Diagnostic, warning
from reconciler.model.names import fold
from reconciler.model.observed import Chip
from reconciler.model.plan import Plan

LONGEST_REST = 300
DRIFTS_OF_A_RIVAL = 3


@dataclass(eq=False)
class WriteBackoff:
    """A chip whose write failed is left alone for a while, twice as long each time.

    The planner takes it as stuck meanwhile, so a request that needs it is not tried, and its victims do not flap.
    """

    first_rest: float
    _chips: dict[Chip, tuple[str, float, float]] = field(default_factory=dict)

    def resting(self) -> dict[Chip, str]:
        now = monotonic()
        self._chips = {chip: found for chip, found in self._chips.items() if now < found[1] + LONGEST_REST}
        return {chip: why for chip, (why, until, _) in self._chips.items() if now < until}

    def failed(self, stuck: Mapping[Chip, str], resting: Collection[Chip], reached: Plan) -> None:
        """Under an element that is over its limit the rest does not grow: that cut is needed, and nobody flaps."""
        overloaded = _overloaded(reached) if stuck else set()
        for chip in stuck.keys() - resting:
            again = chip in self._chips and overloaded.isdisjoint(reached.site.nodes[chip.node].parents)
            rest = min(self._chips[chip][2] * 2 if again else self.first_rest, LONGEST_REST)
            self._chips[chip] = stuck[chip], monotonic() + rest, rest

    def clear(self) -> None:
        self._chips.clear()


def _overloaded(plan: Plan) -> set[str]:
    """The elements that are over their limits, and those below them."""
    names = {budget.name for budget in plan.budgets if not budget.compliant}
    for name, element in plan.site.elements.items():
        if not names.isdisjoint(element.parents):
            names.add(name)
    return names


@dataclass(eq=False)
class RivalWriters:
    """Drift that keeps returning is someone else writing the same caps."""

    window: float
    _drifts: dict[str, deque[float]] = field(default_factory=dict)

    def drifted(self, nodes: Collection[str]) -> None:
        for node in nodes:
            self._drifts.setdefault(node, deque(maxlen=DRIFTS_OF_A_RIVAL)).append(monotonic())

    def warnings(self) -> list[Diagnostic]:
        since = monotonic() - self.window
        self._drifts = {node: times for node, times in self._drifts.items() if times[-1] > since}
        rivals = [node for node, times in self._drifts.items() if len(times) == DRIFTS_OF_A_RIVAL and times[0] > since]
        message = (
            "drift keeps returning, so a rival writer is setting these caps (another tool, a boot script or a job)"
        )
        return [warning("rival-writer", f"{fold(rivals)}: {message}")] if rivals else []
