"""Build the budgets that come from bundles and groups: aggregate policies and shared-GPU pools."""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from reconciler.model.layout import Floats, Ints, Mask
from reconciler.model.site import Site
from reconciler.planner.budgets.matrix import SumBudget
from reconciler.planner.budgets.power_graph import PowerGraph
from reconciler.planner.inputs.devices import DeviceStates
from reconciler.planner.power.claims import Claims


@dataclass(eq=False)
class GroupBudgets:
    """A group that is asking for more GPUs has each budget twice: over what it holds, and over what it wants."""

    budgets: list[SumBudget] = field(default_factory=list)
    standing: dict[int, list[int]] = field(default_factory=lambda: defaultdict(list))
    wanted: dict[int, list[int]] = field(default_factory=lambda: defaultdict(list))
    """By group: the rows that go out of force, and into force, when its request is admitted."""


def pooled(claims: Claims, devices: DeviceStates, places: slice = slice(None)) -> Mask:
    """The claims that count in a pool. A GPU that is fixed, or shared by groups, is outside it on both sides."""
    slots = claims.slot[places]
    return ~(devices.fixed[slots] | devices.layout.is_cpu[slots] | claims.shared[places])


def pool_limit(shares: Floats) -> Ints:
    """Shares are whole watts divided by a GPU count, so a sum within a thousandth of a whole number is that number."""
    return np.floor(shares + 1e-3).astype(np.int64)


def group_budgets_for(site: Site, graph: PowerGraph, devices: DeviceStates, claims: Claims) -> GroupBudgets:
    layout, sums = devices.layout, GroupBudgets()

    def aggregate(name: str, nodes: Ints, limit: float) -> SumBudget:
        nodes = nodes[graph.counted[nodes]]
        base = sum(graph.node_base[node] for node in nodes.tolist())
        return SumBudget(f"aggregate:{name}", "aggregate", layout.slots_of(nodes), limit, base)

    for topology, bundle in site.topologies.items():
        if bundle and (policy := site.bundles[bundle].aggregate):
            nodes = np.flatnonzero([node.topology == topology for node in site.nodes.values()])
            name = f"topology/{topology}" if topology in site.groups else topology
            sums.budgets.append(aggregate(name, nodes, policy.limit))

    in_pool = pooled(claims, devices)
    most = np.maximum(claims.request, devices.table.unconfirmed[claims.slot])
    excess = np.bincount(claims.group_of, (most - claims.share) * in_pool, len(claims.groups)).tolist()
    for number, (group, bundle) in enumerate(zip(claims.groups, claims.bundles, strict=True)):
        policy = site.bundles[bundle].aggregate if bundle else None
        # Other pools cannot bind, since the requests in them add up to no more than the pool.
        steered_over = number in claims.steered and excess[number] > 1e-3
        binding = group.spec.shared_gpu_enable and (bool(group.spec.gpu_limits) or steered_over)
        if not policy and not binding:
            continue
        mine = claims.of(number)
        held = claims.held[mine]
        versions = [(held, True, sums.standing)] if held.any() else []
        if not held.all():
            versions.append((np.ones_like(held), False, sums.wanted))
        for among, in_force, rows in versions:
            found = []
            if policy:
                found.append(aggregate(group.name, np.unique(layout.node_of[claims.slot[mine][among]]), policy.limit))
            if binding:
                inside = among & in_pool[mine]
                limit = int(pool_limit(claims.share[mine][inside].sum()))
                found.append(SumBudget(f"pool:{group.name}", "pool", claims.slot[mine][inside], limit))
            for budget in found:
                if not held.all():
                    rows[number].append(len(graph.rows) + len(sums.budgets))
                sums.budgets.append(budget._replace(in_force=in_force))
    return sums
