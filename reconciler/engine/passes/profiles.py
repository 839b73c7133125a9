"""Write the workload profiles that a plan asks for."""

from collections import defaultdict
from dataclasses import replace

from reconciler.engine.control import clock
from reconciler.engine.passes.raising import Execution
from reconciler.model.diagnostics import error
from reconciler.model.documents.bundle import profile_mask
from reconciler.model.names import fold
from reconciler.model.observed import Chip, Write
from reconciler.model.plan import Plan


async def write_profiles(execution: Execution) -> Plan:
    """The plan, with any failure among its diagnostics. A profile may move a cap, which is then put right."""
    plan, journal = execution.plan, execution.journal
    writes = [
        Write(
            Chip(change.node, False, index),
            plan.ledger.hardware[change.node].ids[index],
            profiles=profile_mask(change.profiles),
        )
        for change in plan.profile_changes
        for index in change.indexes
    ]
    if not writes:
        return plan
    results = await execution.fleet.write(plan.site, plan.ledger, writes, execution.may_write, "Setting profiles")
    failed: dict[str, set[str]] = defaultdict(set)
    for result in results:
        if result.outcome != "confirmed":
            failed[result.detail].add(result.write.chip.node)
            journal.note([result.write.chip.node], result.outcome)
    journal.record([result for result in results if result.outcome == "confirmed"], clock(), raising=False)
    await execution.run()
    failures = [
        error("write-failed", f"{fold(nodes)}: a workload profile was not set: {why}") for why, nodes in failed.items()
    ]
    return replace(execution.plan, diagnostics=[*failures, *execution.plan.diagnostics])
