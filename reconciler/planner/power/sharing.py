"""Share the site's power among the groups, once it is known which GPUs each holds or wants."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime

import numpy as np

from reconciler.model.layout import UNKNOWN, Ints
from reconciler.model.ledger import GroupRecord, Ledger
from reconciler.model.observed import MeterReading
from reconciler.model.site import Holding, Site
from reconciler.planner.budgets.group_budgets import GroupBudgets, group_budgets_for
from reconciler.planner.budgets.matrix import LimitInForce, budgets_for
from reconciler.planner.budgets.power_graph import graph_of
from reconciler.planner.inputs.devices import DeviceStates
from reconciler.planner.options import Options
from reconciler.planner.power.admission import Admission, Rejection
from reconciler.planner.power.claims import Claims, claims_for
from reconciler.planner.power.grants import Grants, give_back, let_go, meet_limits
from reconciler.planner.power.requests import asking, requesters, too_few_confirm


@dataclass(frozen=True, eq=False)
class PlanInputs:
    """What a plan starts from."""

    site: Site
    ledger: Ledger
    now: datetime
    options: Options
    devices: DeviceStates
    began: DeviceStates
    """The same as `devices`, except in a pass that has begun to write."""
    records: Mapping[str, GroupRecord]
    targets: Mapping[str, LimitInForce]
    meters: Mapping[str, MeterReading]


@dataclass(frozen=True, eq=False)
class PowerResult:
    claims: Claims
    grants: Grants
    sums: GroupBudgets
    rejections: dict[int, Rejection]
    """The requests that were not admitted."""
    clamped: set[int]


def share_power(inputs: PlanInputs, wanted: Mapping[str, Holding], records: Mapping[str, GroupRecord]) -> PowerResult:
    # An unconfirmed raise counts at its higher value, but need not bend a plan that would go as high anyway. So a
    # pass that was killed is finished by the next exactly as it was planned.
    unconfirmed = inputs.devices.table.unconfirmed
    power = _steps(inputs, start(inputs, wanted, records))
    if (power.grants.caps < unconfirmed).any():
        power = _steps(inputs, start(inputs, wanted, records, unconfirmed))
    return power


def start(
    inputs: PlanInputs, wanted: Mapping[str, Holding], records: Mapping[str, GroupRecord], least: Ints | None = None
) -> PowerResult:
    """The budgets, and the grants once what must be let go has been."""
    site, devices = inputs.site, inputs.devices
    graph = graph_of(site)
    claims = claims_for(site, devices, wanted, records)
    sums = group_budgets_for(site, graph, devices, claims)
    most_watts = int(np.maximum(devices.uncapped, devices.counted).sum() + devices.extra.sum())
    grants = let_go(
        site,
        devices,
        claims,
        budgets_for(graph, devices.layout, inputs.targets, sums.budgets, devices.extra, most_watts),
        began=inputs.began.reading,
        least=np.full(devices.layout.size, UNKNOWN) if least is None else least,
        paused=inputs.ledger.pause is not None,
        afresh=inputs.options.rebalance,
    )
    return PowerResult(claims, grants, sums, {}, set())


def _steps(inputs: PlanInputs, power: PowerResult) -> PowerResult:
    claims, grants = power.claims, power.grants
    admission = Admission(claims, grants, power.sums)
    pending = requesters(claims, grants)
    barred = _barred(inputs, power, pending)
    pending = [group for group in pending if group not in barred]
    while True:
        before = grants.caps.copy(), len(pending)
        meet_limits(grants)
        unsettled = bool(grants.over().any())
        pending = admission.admit(pending)
        give_back(grants)
        # What the next plan would still do is done now. Only a budget left over its limit, or a shared-GPU update
        # (which is weighed against present grants), can leave anything.
        unsettled = unsettled or any(group in claims.updates for group in pending)
        if not unsettled or (np.array_equal(grants.caps, before[0]) and len(pending) == before[1]):
            return PowerResult(claims, grants, power.sums, barred | admission.rejected, admission.clamped)


def _barred(inputs: PlanInputs, power: PowerResult, groups: list[int]) -> dict[int, Rejection]:
    """Requests that are not tried at all, so that nobody is lowered for them."""
    claims, grants, devices = power.claims, power.grants, inputs.devices
    failing = set(claims.group_of[(devices.unread | devices.stuck)[claims.slot]].tolist())
    rising: set[int] = set()
    if inputs.ledger.pause:
        above = (claims.request > grants.most[claims.slot]) & ~devices.fixed[claims.slot]
        rising = set(claims.group_of[above & (asking(claims, grants) | claims.updating)].tolist())
    barred = {}
    for number in groups:
        group = claims.groups[number]
        doubtful = number in failing or group.spec.activation.at_least_nodes is not None
        if doubtful and (why := too_few_confirm(inputs.site, claims, grants, number)):
            barred[number] = Rejection(why)
        elif number in rising:
            barred[number] = Rejection("raises are paused", waiting=True)
    return barred
