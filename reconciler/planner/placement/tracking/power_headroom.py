"""How much power is left above each node, as groups come and go.

This is an estimate, for choosing nodes. Whether a request is admitted is for the power step alone to say.
"""

from collections.abc import Callable, Mapping
from functools import cache
from itertools import pairwise

import numpy as np

from reconciler.model.layout import Ints, Mask
from reconciler.model.policy import compose
from reconciler.model.site import Holding, Site
from reconciler.planner.placement.tracking.gpu_requests import GpuRequest
from reconciler.planner.power.claims import ungrouped_policies
from reconciler.planner.power.grants import Grants

Holders = Mapping[GpuRequest, tuple[int, ...]]
"""Who holds which GPUs of one node."""


class BudgetsByNode:
    """The budgets above each node."""

    def __init__(self, grants: Grants) -> None:
        self.budgets, layout = grants.budgets, grants.devices.layout
        self._nodes = np.flatnonzero(np.diff(layout.starts))
        entries = self.budgets.entries_for(layout.starts[self._nodes])
        counts = np.ones(len(self.budgets.rows), dtype=bool)
        counts[len(counts) - len(self.budgets.sums) :] = [budget.kind != "pool" for budget in self.budgets.sums]
        keep = counts[entries.rows]
        self.node, self.row, self._weight = self._nodes[entries.owners[keep]], entries.rows[keep], entries.weights[keep]
        self._starts = np.searchsorted(self.node, np.arange(len(layout.nodes) + 1)).tolist()
        self._size = len(layout.nodes)
        self.above = cache(self._above)
        self.under = cache(self._under)

    def _above(self, node: int) -> tuple[tuple[int, int], ...]:
        mine = slice(self._starts[node], self._starts[node + 1])
        return tuple(zip(self.row[mine].tolist(), self._weight[mine].tolist(), strict=True))

    def _under(self, row: int) -> Mask:
        nodes = np.zeros(self._size, dtype=bool)
        nodes[self.node[self.row == row]] = True
        return nodes


class PowerHeadroom:
    """Each budget's spare power, with the groups that are running at one level and newcomers at another."""

    def __init__(
        self,
        site: Site,
        grants: Grants,
        wiring: BudgetsByNode,
        running: Mapping[str, Holding],
        level: Ints,
        *,
        whole: bool,
    ) -> None:
        """`whole`: count every newcomer at its request, and not at the least that it would be admitted with."""
        devices, layout = grants.devices, grants.devices.layout
        policies = ungrouped_policies(site, devices)
        idle = devices.inventory.spread(
            [p.gpu_request if whole else p.gpu_floor for p in policies],
            [p.cpu_request if whole else p.cpu_floor for p in policies],
        )
        self._idle = np.where(grants.grouped & ~devices.fixed, np.minimum(level, idle), level).tolist()
        self._level, self._fixed, self._starts = level.tolist(), devices.fixed.tolist(), layout.starts.tolist()
        self._layout, self._running, self._wiring = layout, running, wiring
        self._kind_of = devices.inventory.kind_of
        self._watts = [sum(self._level[start:end]) for start, end in pairwise(self._starts)]
        self.spare: list[int] = (wiring.budgets.ceiling - wiring.budgets.load_of(level)).tolist()

        self.unsheltered: set[GpuRequest] = set()
        """Strict newcomers that have had their whole request, and may now be victims like anyone."""

        @cache
        def need(request: GpuRequest, kind: int, unsheltered: bool) -> tuple[int, int]:
            spec, policy = request.group.spec, composed(kind, request.bundle)
            yields = unsheltered and policy.dpm and (spec.workload or policy.aggregate)
            if whole or (spec.strict and not yields):
                return policy.gpu_request, policy.cpu_request
            keep = min((spec.shared_gpu_enable and spec.shared_gpu_minimum) or 0, policy.gpu_request)
            return max(policy.gpu_floor, keep), policy.cpu_floor

        composed = cache(lambda kind, bundle: compose(site, *devices.inventory.kinds[kind], bundle))
        self._need: Callable[[GpuRequest, int, bool], tuple[int, int]] = need

    def rise(self, node: int, holders: Holders) -> int:
        """How many more watts a node would draw with these holders than it does."""
        start, end, name = self._starts[node], self._starts[node + 1], self._layout.nodes[node]
        gpus = self._layout.gpus[node]
        watts: dict[int, int] = {}
        for request, indexes in holders.items():
            still_held = self._running.get(request.name, {}).get(name, ())
            gpu, cpu = self._need(request, self._kind_of[node], request in self.unsheltered)
            for index in (*indexes, *range(gpus, end - start)):
                slot = start + index
                stays = self._fixed[slot] or index in still_held or (still_held and index >= gpus)
                watts[slot] = max(watts.get(slot, 0), self._level[slot] if stays else gpu if index < gpus else cpu)
        return sum(watts.get(slot, self._idle[slot]) for slot in range(start, end)) - self._watts[node]

    def update(self, node: int, holders: Holders) -> None:
        if rise := self.rise(node, holders):
            self._watts[node] += rise
            for row, weight in self._wiring.above(node):
                self.spare[row] -= rise * weight

    def lacking(self, node: int, holders: Holders) -> int | None:
        """A budget that could not bear these holders, if there is one."""
        rise = self.rise(node, holders)
        return next((row for row, weight in self._wiring.above(node) if rise * weight > self.spare[row]), None)

    def tightest(self) -> tuple[Ints, Ints]:
        """For each node, the spare watts of the tightest budget above it, and of the next tightest."""
        wiring, plenty = self._wiring, 10**13
        watts = np.array(
            [min(spare // row.scale, plenty) for spare, row in zip(self.spare, wiring.budgets.rows, strict=True)],
            dtype=np.int64,
        )
        first, second = np.full((2, len(self._watts)), plenty)
        np.minimum.at(first, wiring.node, watts[wiring.row])
        looser = watts[wiring.row] > first[wiring.node]
        np.minimum.at(second, wiring.node[looser], watts[wiring.row[looser]])
        return first, second
