"""Write the workload profiles that a plan asks for. A profile may move a cap, which the pass then puts right."""

from collections import defaultdict

from reconciler.engine.engine import Engine
from reconciler.engine.write.writer import WriteBatch
from reconciler.model.diagnostics import Diagnostic, error
from reconciler.model.documents.bundle import profile_mask
from reconciler.model.names import fold
from reconciler.model.observed import Chip, Write
from reconciler.model.plan import Plan


class ProfileWrites:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._batches: list[WriteBatch] = []

    def advance(self, plan: Plan) -> bool:
        """Call it while no write is in flight. Whether every profile has been tried."""
        engine, journal = self._engine, self._engine.journal
        tried = {result.write.chip for batch in self._batches for result in batch.results}
        writes = [
            Write(chip, journal.hardware[change.node].ids[index], profiles=profile_mask(change.profiles))
            for change in plan.profile_changes
            for index in change.indexes
            if (chip := Chip(change.node, False, index)) not in tried
        ]
        if writes and not engine.stop.asked.is_set():
            caps = journal.table.confirmed[journal.slots_of(writes)]
            self._batches.append(engine.send_raises(writes, caps, "Setting profiles", judged_at=journal.now()))
        return not writes

    @property
    def failures(self) -> list[Diagnostic]:
        failed: dict[str, set[str]] = defaultdict(set)
        for result in (result for batch in self._batches for result in batch.results if result.outcome != "confirmed"):
            failed[result.detail].add(result.write.chip.node)
        return [
            error("write-failed", f"{fold(nodes)}: a workload profile was not set: {why}")
            for why, nodes in failed.items()
        ]
