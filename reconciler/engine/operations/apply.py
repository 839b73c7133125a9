"""`apply`: read every node, and carry a config out."""

import asyncio
from collections.abc import Callable, Collection
from dataclasses import replace
from time import monotonic

import numpy as np

from reconciler.config.load import load_applied
from reconciler.engine.engine import Engine
from reconciler.engine.observe.jobs import FoundJobs, find_jobs
from reconciler.engine.observe.meters import read_meters_once
from reconciler.engine.passes.decide.checks import PassSettings, PlanDeclined, check_ledger, is_later_config
from reconciler.engine.passes.decide.guard import new_load_targets
from reconciler.engine.passes.execute.ramp import Ramp
from reconciler.engine.passes.record.reached import net_actions
from reconciler.engine.passes.run import INTERRUPTED, Pass, PassResult
from reconciler.engine.store_access.thread import StateProblem
from reconciler.model.diagnostics import Diagnostic, warning
from reconciler.model.layout import UNKNOWN
from reconciler.model.plan import Plan
from reconciler.planner.safety.verdict import with_verdict


async def apply(engine: Engine, settings: PassSettings) -> Plan:
    """The caller holds the lock. A Refusal means that the config was not applied."""
    journal, site = engine.journal, engine.journal.site
    check_ledger(site, journal.base, settings)
    if is_later_config(site, journal.base):
        settings = replace(settings, dropped_targets=journal.base.pending_targets)
    engine.read_since = monotonic()
    engine.reader.ask(site.nodes, label="Reading")
    jobs = _JobsFirst(engine, adopting=settings.adopt)
    try:
        result = await run_passes(engine, settings, site.nodes, at_each_turn=jobs.at_each_turn)
    except PlanDeclined as declined:
        notices = await _enforce_what_was_applied(engine, settings, with_new_targets=declined.by_guard_alone)
        raise declined.with_notices(notices) from None
    meters = {} if result.interrupted else await read_meters_once(engine)
    reached = replace(result.plan, diagnostics=[*result.plan.diagnostics, *jobs.warnings])
    return with_verdict(reached, engine.evidence(meters))


class _JobsFirst:
    """List the running jobs in the background, and keep the pass from planning until the ledger has them."""

    def __init__(self, engine: Engine, *, adopting: bool) -> None:
        self._journal, self._adopting = engine.journal, adopting
        self._listing = asyncio.create_task(find_jobs(engine.journal.site, engine.journal.base))
        self._listing.add_done_callback(lambda _: engine.wakeup.set())
        self._found: FoundJobs | None = None

    @property
    def warnings(self) -> list[Diagnostic]:
        return self._found.warnings(adopting=self._adopting) if self._found else []

    def at_each_turn(self, running: Pass) -> None:
        if self._found is None and self._listing.done():
            self._found = self._listing.result()
            if self._adopting:
                self._found.check_for_adoption(self._journal.site)
            self._journal.base = self._found.changes.applied_to(self._journal.base)
        running.jobs_awaited, running.silent_schedulers = (
            self._found is None,
            self._found.failures if self._found else (),
        )


async def run_passes(
    engine: Engine,
    settings: PassSettings,
    first_reads: Collection[str] = (),
    *,
    ramp: Ramp | None = None,
    at_each_turn: Callable[[Pass], None] = lambda _: None,
    enough: Callable[[Plan], bool] = lambda _: False,
) -> PassResult:
    """A pass, and those that it hands over to, as one. `enough`: whether to leave the slow writes to others."""
    result = await Pass(engine, settings, first_reads, ramp=ramp, at_each_turn=at_each_turn).run()
    assert result
    while result.handed_over:
        if enough(result.plan):
            await engine.writer.abandon()
            result = replace(result, commit=engine.save())
            break
        later = await Pass(engine, settings.continued(), ramp=ramp, at_each_turn=at_each_turn).run()
        assert later
        result = replace(later, plan=merged(result.plan, later.plan))
    try:
        if result.commit:
            await result.commit
    except StateProblem as problem:
        if not engine.journal.writes:
            raise
        reasons = [*problem.diagnostics, *[INTERRUPTED] * (not result.interrupted)]
        unrecorded = replace(result.plan, diagnostics=[*reasons, *result.plan.diagnostics])
        return replace(result, plan=unrecorded, interrupted=True, problem=problem)
    return result


def merged(earlier: Plan, later: Plan) -> Plan:
    """The state that the later of two passes reached, with all that both did."""
    nothing_else = np.full(len(later.caps), UNKNOWN)
    return replace(
        later,
        changes=[*earlier.changes, *later.changes],
        applied=earlier.applied,
        actions=net_actions(later, nothing_else, [*earlier.actions, *later.actions]),
        moves=[*earlier.moves, *later.moves],
        previews=later.previews or earlier.previews,
        results=dict(sorted({**earlier.results, **later.results}.items())),
    )


async def _enforce_what_was_applied(
    engine: Engine, settings: PassSettings, *, with_new_targets: bool
) -> list[Diagnostic]:
    """After a config was declined: the guard never holds back a curtailment, and no early cut is left standing."""
    journal, base = engine.journal, engine.journal.base
    targets = new_load_targets(base, journal.site, journal.now()) if with_new_targets else base.pending_targets
    if not base.documents or (targets == base.pending_targets and not engine.has_written):
        return []
    journal.base = replace(base, pending_targets=targets)
    engine.use_site(load_applied(base))
    reached = (await run_passes(engine, PassSettings(at=settings.at, cluster=False))).plan
    failures = [found for found in reached.diagnostics if found.severity == "error"]
    enforced = f"the load targets of this config are enforced all the same: {', '.join(targets)}"
    return [*[warning("pending-target", enforced)] * bool(with_new_targets and targets), *failures]
