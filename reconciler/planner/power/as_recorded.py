"""Build the power state from the groups as the ledger has them, without admitting any new request."""

from reconciler.model.ledger import GroupRecord
from reconciler.model.site import Holding
from reconciler.planner.inputs.group_records import bundle_of
from reconciler.planner.inputs.plan_inputs import PlanInputs
from reconciler.planner.power.state import PowerState, let_go


def power_as_recorded(inputs: PlanInputs) -> tuple[PowerState, dict[str, GroupRecord]]:
    records = present_records(inputs)
    wanted = {name: record.gpus for name, record in records.items() if record.status == "active"}
    return let_go(inputs, wanted, records), records


def present_records(inputs: PlanInputs) -> dict[str, GroupRecord]:
    """A record for each of today's groups, without the GPUs that have left the topology."""
    site, layout = inputs.site, inputs.devices.layout

    def present(holding: Holding) -> Holding:
        fits = (
            node
            for node, held in holding.items()
            if node in site.nodes and held[-1] < layout.gpus[layout.position[node]]
        )
        return {node: holding[node] for node in fits}

    records = {}
    for name, group in site.groups.items():
        record = inputs.records.get(name)
        if record is None:
            bundle, active = bundle_of(site, group, None), group.spec.active
            record = GroupRecord("waiting" if active else "inactive", {}, bundle, reason="not applied yet" * active)
        records[name] = record._replace(gpus=present(record.gpus))
    return records
