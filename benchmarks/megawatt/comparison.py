"""Run controllers over a cluster's windows, and hold each to the budget."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from reconciler.model.layout import Floats, Ints

from .accounting import Tally, tally, total
from .clairvoyant import clairvoyant_caps
from .cluster import MAXIMUM, MINIMUM, OVERHEAD
from .replay import planned_caps
from .site_config import Settings, feed_limit
from .workload import Window

Controller = Callable[[Window, int], Floats | Ints]
"""From a window and a budget in watts a GPU, to each GPU's cap in each second."""

BUDGETS = tuple(MAXIMUM * percent // 100 for percent in (60, 70, 80, 90))
SEARCHED_BUDGETS = range(310, MAXIMUM + 1, 5)
MOST_SLOWDOWN = 0.05
ROUNDING = 1e-6
"""Watts by which the clairvoyant's fractions may add up to more than they should."""


class BudgetExceeded(Exception):
    pass


def even_caps(window: Window, budget: int) -> Ints:
    return np.full((len(window.seconds), window.gpus), budget)


LENDING = Settings(lockstep=True, lend_after=20)
CLAIRVOYANT = "Clairvoyant"
CONTROLLERS: dict[str, Controller] = {
    "Static even caps": even_caps,
    "Ladder": partial(planned_caps, settings=Settings()),
    "Ladder, lockstep and lending": partial(planned_caps, settings=LENDING),
    "The same with one priority": partial(planned_caps, settings=LENDING._replace(ranked=False)),
    CLAIRVOYANT: clairvoyant_caps,
}


def measure(controller: Controller, windows: Sequence[Window], budget: int) -> Tally:
    """Raises BudgetExceeded if the caps of any second, with the nodes' overhead, are more than the feed may carry."""
    tallies = []
    for window in windows:
        caps = controller(window, budget)
        loads, limit = caps.sum(axis=1) + window.nodes * OVERHEAD, feed_limit(window.nodes, budget)
        if loads.max() > limit + ROUNDING:
            second = window.seconds[loads.argmax()]
            raise BudgetExceeded(f"the feed is at {loads.max():,.0f} W of {limit:,} W in second {second}")
        if caps.min() < MINIMUM or caps.max() > MAXIMUM + ROUNDING:
            raise ValueError(f"caps run from {caps.min()} to {caps.max()} W; expected {MINIMUM} to {MAXIMUM}")
        tallies.append(tally(window, caps))
    return total(tallies)


def lowest_budget(tally_at: Callable[[int], Tally]) -> int:
    """The watts a GPU at which the slowdown is at most 5%, while at the next lower budget it is more."""

    def enough(budget: int) -> bool:
        return 1 - tally_at(budget).work <= MOST_SLOWDOWN

    # The table's budgets are measured anyway, and leave a short stretch to search.
    low = max((budget for budget in BUDGETS if not enough(budget)), default=0)
    high = min(budget for budget in (*BUDGETS, MAXIMUM) if budget > low)
    between = [budget for budget in SEARCHED_BUDGETS if low < budget <= high]
    return between[bisect_left(between, True, hi=len(between) - 1, key=enough)]
