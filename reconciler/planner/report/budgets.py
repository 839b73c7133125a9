"""Each budget's report: its limit, and its load before, after and uncapped."""

import numpy as np

from reconciler.model.layout import Floats, Ints
from reconciler.model.plan import BudgetKind, BudgetReport
from reconciler.planner.budgets.group_budgets import pool_limit, pooled
from reconciler.planner.budgets.power_graph import graph_of
from reconciler.planner.power.sharing import PlanInputs, PowerResult
from reconciler.planner.report.groups import by_group


def _shown(watts: Floats) -> list[float]:
    return [int(value) if value.is_integer() else value for value in watts.round(3).tolist()]


def budget_reports(inputs: PlanInputs, power: PowerResult, caps: Ints) -> list[BudgetReport]:
    """`caps` is what each slot is counted at."""
    budgets, graph = power.grants.budgets, graph_of(inputs.site)
    used, meters = budgets.load_of(caps), inputs.meters
    load = _shown(budgets.loads(used))
    before, uncapped = (
        _shown(budgets.loads(budgets.load_of(w))) for w in (inputs.began.counted, inputs.devices.uncapped)
    )
    compliant, in_force = (~budgets.over(used)).tolist(), np.equal(budgets.ceiling, budgets.room).tolist()
    kinds: list[BudgetKind] = ["element"] * len(graph.row_of)
    kinds += ["loss" for _ in range(len(graph.rows) - len(kinds))]
    kinds += [budget.kind for budget in budgets.sums]

    reports = []
    for at, (row, kind) in enumerate(zip(budgets.rows, kinds, strict=True)):
        if in_force[at]:
            target = budgets.targets.get(at)
            limit, name = (target.limit, target.name) if target else (row.rating, None)
            measured = meters[row.name].watts if kind == "element" and row.name in meters else None
            reports.append(
                BudgetReport(
                    row.name, kind, limit, load[at], before[at], uncapped[at], compliant[at], name, False, measured
                )
            )
    weights = used.tolist()
    for name, at in graph.implied:
        row = budgets.rows[at]
        reports.append(
            BudgetReport(
                name, "loss", row.rating, load[at], before[at], uncapped[at], weights[at] <= row.room, None, True
            )
        )
    return reports + _other_pools(inputs, power, caps)


def _other_pools(inputs: PlanInputs, power: PowerResult, caps: Ints) -> list[BudgetReport]:
    """The pools that no fill needed to know of."""
    claims, devices = power.claims, inputs.devices
    inside = pooled(claims, devices) & claims.held
    limits = pool_limit(by_group(claims, claims.share, inside)).tolist()
    columns = [_shown(by_group(claims, w[claims.slot], inside)) for w in (caps, inputs.began.counted, devices.uncapped)]
    known = {budget.name for budget in power.grants.budgets.sums}
    holding = by_group(claims, np.ones_like(claims.slot), claims.held).tolist()
    return [
        BudgetReport(f"pool:{group.name}", "pool", limit, load, before, uncapped, load <= limit)
        for group, held, limit, load, before, uncapped in zip(claims.groups, holding, limits, *columns, strict=True)
        if held and group.spec.shared_gpu_enable and f"pool:{group.name}" not in known
    ]
