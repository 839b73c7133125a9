"""One pass: plan, execute, record. `apply`, `watch`, the emergency commands and the scheduler hooks all run it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime

from reconciler.engine.control import Stop, clock
from reconciler.engine.fleet import Fleet
from reconciler.engine.kueue import write_cluster
from reconciler.engine.passes.decide import Intent, check_ledger, decide
from reconciler.engine.passes.profiles import write_profiles
from reconciler.engine.passes.raising import Execution
from reconciler.engine.passes.ramp import Ramp
from reconciler.engine.passes.reached import cut_short, finished
from reconciler.engine.passes.record import record_of
from reconciler.engine.write.journal import Journal
from reconciler.model.diagnostics import Refusal, error, refusal
from reconciler.model.layout import UNKNOWN
from reconciler.model.ledger import Ledger
from reconciler.model.observed import Chip, Observed
from reconciler.model.plan import Plan
from reconciler.model.site import Site
from reconciler.planner.plan import plan
from reconciler.state.protocol import Store

INTERRUPTED = error("interrupted", "stopped before the end; what is listed was done, and the next pass does the rest")


@dataclass(frozen=True)
class Done:
    plan: Plan
    """The state reached."""
    stuck: Mapping[Chip, str]
    writes: int
    failed_writes: int


@dataclass(frozen=True)
class Engine:
    """The caller holds the store's lock for the whole of a pass."""

    store: Store
    fleet: Fleet
    stop: Stop
    ramp: Ramp | None = None

    def may_write(self) -> bool:
        return not self.stop.at_once and self.store.holds_lock()

    async def apply(self, site: Site, intent: Intent, ledger: Ledger | None = None) -> Done:
        """Read every device, then run a pass. `ledger` is the stored one with an edit that this pass is to record."""
        ledger = ledger or self.store.load()
        check_ledger(site, ledger, intent)
        now = intent.at or clock()
        observed = await self.stop.unless_asked(self.fleet.observe(site, ledger))
        return await self.run(site, ledger, observed, now, intent)

    async def run(self, site: Site, ledger: Ledger, observed: Observed, now: datetime, intent: Intent) -> Done:
        """`now` is from before the devices were read. A Refusal means that nothing was done."""
        stored = self.store.load()
        start, first = decide(site, ledger, observed, now, intent)
        journal = Journal(start, observed, first)
        self._prepare(first, journal, stored, start)
        options = replace(intent.options, began=(start, observed), read_at=now)

        def present() -> datetime:
            return intent.at or max(clock(), now)

        execution = Execution(
            journal,
            first,
            self.store,
            self.fleet,
            self.stop,
            lambda known, seen: plan(site, known, seen, present(), options),
            present,
            self.ramp,
        )
        try:
            if await execution.run():
                reached = await self._finish(execution, intent)
            else:
                reached = cut_short(execution.plan, journal, [INTERRUPTED])
            self.store.commit(reached.ledger, record_of(reached, stored, self.store, intent.trigger))
        except Refusal as failure:
            if not journal.writes:
                raise
            reached = cut_short(execution.plan, journal, [*failure.diagnostics, INTERRUPTED])
        return Done(reached, journal.stuck, journal.writes, journal.failures)

    def _prepare(self, first: Plan, journal: Journal, stored: Ledger, start: Ledger) -> None:
        """Make sure that the state can be written before any device is."""
        if self.stop.asked.is_set():
            raise refusal("interrupted", "stopped before anything was written")
        known = (first.caps != UNKNOWN) & (journal.confirmed != UNKNOWN)
        before = stored.caps.on(first.site.layout).confirmed
        if (known & (journal.confirmed < before)).any() and first.site.has_real_drivers:
            # Someone lowered these since they were last read, perhaps a pass that was killed a moment ago.
            journal.lowered_at = clock()
        if (known & (first.caps != journal.confirmed)).any() or first.profile_changes:
            self.store.prove_writable()
            if start is not stored:
                self.store.commit(journal.ledger())

    async def _finish(self, execution: Execution, intent: Intent) -> Plan:
        reached = finished(await write_profiles(execution), execution.journal)
        return await write_cluster(reached, execution.may_write) if intent.cluster else reached
