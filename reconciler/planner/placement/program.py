"""A mixed-integer program that is minimised one objective after another, by HiGHS."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from math import inf
from typing import Any, NamedTuple

import numpy as np

Terms = list[tuple[int, float]]
"""Variables, each with its coefficient."""

# The search is bounded by branch-and-bound nodes and not by the clock, so that `plan` and `apply` agree.
NODES_FOR_EACH_OBJECTIVE = 200


class Solution(NamedTuple):
    values: list[int] | None
    proven: bool
    """The best there is; or, with no values, that there is none."""


@dataclass(eq=False)
class Program:
    start: list[float] = field(default_factory=list)
    _upper: list[float] = field(default_factory=list)
    _whole: list[bool] = field(default_factory=list)
    _rows: list[tuple[float, Terms, float]] = field(default_factory=list)

    def variable(self, upper: float, start: float, *, whole: bool = True) -> int:
        self._upper.append(upper)
        self._whole.append(whole)
        self.start.append(start)
        return len(self.start) - 1

    def require(self, terms: Terms, *, least: float = -inf, most: float = inf) -> None:
        self._rows.append((least, terms, most))

    def value(self, terms: Iterable[tuple[int, float]], values: Sequence[float] | None = None) -> float:
        values = self.start if values is None else values
        return sum(values[variable] * coefficient for variable, coefficient in terms)

    def minimise(self, objectives: Sequence[Terms]) -> Solution:
        """Each objective in turn, never at the expense of an earlier one. No coefficient of theirs is negative."""
        fits = all(least - 1e-6 <= self.value(terms) <= most + 1e-6 for least, terms, most in self._rows)
        fits = fits and all(value <= upper for value, upper in zip(self.start, self._upper, strict=True))
        best, proven = self.start if fits else None, True
        for objective in objectives or [[]]:
            if best is None or self.value(objective, best) > 1e-9:
                found, settled = self._solve(objective, best)
                if found is None and best is None:
                    return Solution(None, settled)
                if best is None or (found and self.value(objective, found) < self.value(objective, best) - 1e-6):
                    best = found
                proven = proven and settled
            self.require(objective, most=self.value(objective, best) + 1e-6)
        return Solution([round(value) for value in best or ()], proven)

    def _solve(self, objective: Terms, start: Sequence[float] | None) -> tuple[list[float] | None, bool]:
        if not self.start:
            return None, True
        import highspy

        solver: Any = highspy.Highs()  # type: ignore[no-untyped-call]
        settings = {"output_flag": False, "threads": 1, "mip_rel_gap": 0.0, "mip_max_nodes": NODES_FOR_EACH_OBJECTIVE}
        for name, value in settings.items():
            solver.setOptionValue(name, value)
        count, everything = len(self.start), np.arange(len(self.start), dtype=np.int32)
        costs = np.zeros(count)
        np.add.at(costs, [variable for variable, _ in objective], [cost for _, cost in objective])
        solver.addVars(count, np.zeros(count), np.array(self._upper, dtype=float))
        solver.changeColsCost(count, everything, costs)
        solver.changeColsIntegrality(count, everything, np.array(self._whole, dtype=np.uint8))
        entries = np.array([term for _, terms, _ in self._rows for term in terms], dtype=float).reshape(-1, 2)
        solver.addRows(
            len(self._rows),
            np.array([least for least, _, _ in self._rows], dtype=float),
            np.array([most for _, _, most in self._rows], dtype=float),
            len(entries),
            np.cumsum([0, *(len(terms) for _, terms, _ in self._rows)], dtype=np.int32)[:-1],
            entries[:, 0].astype(np.int32),
            np.ascontiguousarray(entries[:, 1]),
        )
        if start is not None:
            solver.setSolution(count, everything, np.array(start, dtype=float))
        solver.run()
        status = solver.getModelStatus()
        settled = status in (highspy.HighsModelStatus.kOptimal, highspy.HighsModelStatus.kInfeasible)
        if solver.getInfo().primal_solution_status != int(highspy.SolutionStatus.kSolutionStatusFeasible):
            return None, settled
        return [round(value) for value in solver.getSolution().col_value], settled
