"""Each group's record for the ledger, and its report."""

from collections.abc import Mapping

import numpy as np

from reconciler.model.documents.group import WHOLE_GPU
from reconciler.model.layout import Floats, Ints, Mask
from reconciler.model.ledger import CapTable, GroupRecord, GroupStatus
from reconciler.model.plan import GroupReport
from reconciler.planner.inputs.group_records import bundle_of
from reconciler.planner.inputs.holdings import overlap
from reconciler.planner.inputs.plan_inputs import PlanInputs
from reconciler.planner.placement.result import PlacementResult
from reconciler.planner.power.claims import Claims
from reconciler.planner.power.state import PowerState
from reconciler.planner.report.speed import estimated_speeds


def group_records(inputs: PlanInputs, placement: PlacementResult, power: PowerState) -> dict[str, GroupRecord]:
    site, claims = inputs.site, power.claims
    number_of = {group.name: number for number, group in enumerate(claims.groups)}
    newest = max((record.since for record in inputs.records.values()), default=0)
    records = {}
    for name, group in site.groups.items():
        old, number = placement.records.get(name), number_of.get(name)
        running = old if old and old.status == "active" else None
        bundle, inherited = bundle_of(site, group, old), group.spec.policy_bundle is None
        status: GroupStatus
        status, reason = placement.turned_away.get(name, ("inactive", ""))
        if number is None:
            records[name] = GroupRecord(status, {}, bundle, inherited, reason)
            continue
        gpus = claims.wanted[number]
        if verdict := power.rejections.get(number):
            reason, gpus = verdict.reason, overlap(running.gpus, gpus) if running else {}
            if not running or not gpus:
                records[name] = GroupRecord("waiting" if verdict.waiting else "rejected", {}, bundle, inherited, reason)
                continue
            # Editing the bundle is a request too. An inherited one is kept regardless: the ledger is all that knows it.
            bundle = bundle if inherited else running.bundle
        limits, stamp = claims.limits.get(number, (None, ""))
        resource = group.spec.placement.resource if group.spec.placement else WHOLE_GPU
        since = running.since if running else newest + 1 + number
        refused = not verdict.waiting if verdict else status in ("rejected", "denied")
        steering = claims.steered.get(number, "")
        required = placement.required.get(name, running.required if running else None)
        record = GroupRecord(
            "active", gpus, bundle, inherited, reason, since, resource, limits, stamp, steering, refused, required
        )
        records[name] = old if old and old == record else record
    return records


def by_group(claims: Claims, values: Ints | Floats, among: Mask) -> Floats:
    """Each group's sum of a value of its claims."""
    return np.bincount(claims.group_of[among], values[among], minlength=len(claims.groups)).astype(float)


def group_reports(
    inputs: PlanInputs, power: PowerState, records: Mapping[str, GroupRecord], caps: Ints, table: CapTable
) -> dict[str, GroupReport]:
    """Watts are those of GPUs. `caps` is what each slot is counted at, and `table` has the loans."""
    claims, devices = power.claims, inputs.devices
    gpus = ~(devices.layout.is_cpu | devices.inventory.offline)[claims.slot]
    held = gpus & claims.held
    standing = np.where(claims.updating, claims.target, claims.request)
    standing = np.where(devices.unread[claims.slot], standing, power.grants.ladder.request[claims.slot])
    standing = np.where(claims.updating, standing, np.minimum(standing, claims.request))
    borrowed = (table.grant - table.own)[claims.slot]
    lent = np.maximum(-borrowed, 0)
    # A lender gives only what it does not draw, which slows nothing.
    speeds = estimated_speeds(claims, held, caps[claims.slot] + lent, standing)
    speed_of = {group.name: speed for group, speed in zip(claims.groups, speeds, strict=True)}
    sums = (
        by_group(claims, claims.request, gpus),
        by_group(claims, standing, held),
        by_group(claims, caps[claims.slot], held),
        by_group(claims, devices.draw[claims.slot], held),
        by_group(claims, lent, held),
        by_group(claims, borrowed + lent, held),
    )
    watts = dict(
        zip((group.name for group in claims.groups), zip(*(s.tolist() for s in sums), strict=True), strict=True)
    )
    reports = {}
    for name, record in records.items():
        spec = inputs.site.groups[name].spec
        asked, admitted, granted, drawn, *loans = watts.get(name, (0,) * 6)
        requested = int(admitted if record.status == "active" else asked)
        measured = round(drawn, 1) if drawn > 0 else None
        reports[name] = GroupReport(
            record.status,
            record.bundle,
            spec.priority,
            record.gpus,
            requested,
            int(granted),
            record.reason,
            spec.tenant,
            measured,
            speed_of.get(name),
            *map(int, loans),
        )
    return reports
