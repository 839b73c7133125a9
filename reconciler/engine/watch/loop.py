"""Repeat the pass: at each commit, each sweep for drift, and each moment that the config or the ledger names."""

import asyncio
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from time import monotonic

from reconciler.engine.control import clock, holder
from reconciler.engine.decide import Intent, check_ledger
from reconciler.engine.kueue import survey_cluster, with_cluster
from reconciler.engine.passes import Engine
from reconciler.engine.preview import plan_offline
from reconciler.engine.slurm.gone import running_jobs, without_gone
from reconciler.engine.watch.choice import Choice
from reconciler.engine.watch.log import Log
from reconciler.engine.watch.sweep import Sweep, drifted
from reconciler.engine.watch.troubles import Backoff, Rivals
from reconciler.model.diagnostics import Refusal, refusal
from reconciler.model.health import Health
from reconciler.model.layout import UNKNOWN
from reconciler.model.ledger import Ledger
from reconciler.model.observed import Observed
from reconciler.model.plan import Plan
from reconciler.model.site import Site

# Seconds between looks at the ledger, for what other processes have done, and between the steps of a ramp.
TICK = 0.5
# With a config stored, this is all that a start waits for the source.
SECONDS_FOR_FIRST_OFFER = 3


@dataclass(eq=False)
class View:
    """What the listener shows."""

    plan: Plan | None = None
    health: Health = Health()  # noqa: RUF009 - frozen
    failing: bool = False


class Watcher:
    def __init__(self, engine: Engine, choice: Choice, log: Log, interval: float, *, dry_run: bool) -> None:
        self._engine, self._choice, self._log, self._interval, self._dry_run = engine, choice, log, interval, dry_run
        self._sweep = Sweep(engine.fleet)
        self._backoff, self._rivals = Backoff(max(2 * interval, 4)), Rivals(max(20 * interval, 900))
        self._wake, self._offered = asyncio.Event(), asyncio.Event()
        self._sweeping: asyncio.Task[None] | None = None
        self._next_sweep = self._retry_at = 0.0
        self._due: datetime | None = None
        self._seen: Ledger | None = None
        self._jobs: tuple[set[str] | None, datetime] = None, clock()
        self.view = View()
        self.after_tick: Callable[[], None] = lambda: None

    async def run(self) -> None:
        stop = self._engine.stop
        following = asyncio.create_task(self._follow())
        waking = asyncio.create_task(stop.asked.wait())
        waking.add_done_callback(lambda _: self._wake.set())
        try:
            async with self._sweep:
                await self._begin()
                while not stop.asked.is_set():
                    self._wake.clear()
                    if following.done():
                        following.result()
                    await self._tick()
                    with suppress(TimeoutError):
                        await asyncio.wait_for(self._wake.wait(), self._seconds_to_sleep())
        finally:
            tasks = [task for task in (following, waking, self._sweeping) if task]
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)

    async def _follow(self) -> None:
        async for offer in self._choice.source.offers():
            self._choice.offer = offer
            self._offered.set()
            self._wake.set()

    async def _begin(self) -> None:
        """Refuse to start where there is nothing that could be enforced."""
        choice, ledger = self._choice, self._engine.store.load()
        choice.saw(ledger)
        with suppress(TimeoutError, Refusal):
            patience = SECONDS_FOR_FIRST_OFFER if ledger.documents else None
            await self._engine.stop.unless_asked(asyncio.wait_for(self._offered.wait(), patience))
        site = choice.candidate(ledger) or choice.stored(ledger)
        if self._engine.stop.asked.is_set():
            return
        if site is None or any(problem.code == "state-needed" for problem in choice.problems):
            raise Refusal(choice.problems)
        if not self._dry_run:
            check_ledger(site, ledger, Intent())

    def _seconds_to_sleep(self) -> float:
        waits = [TICK, (self._due - clock()).total_seconds() if self._due else TICK]
        waits += [self._next_sweep - monotonic()] * (self._sweeping is None)
        return TICK if self.view.failing else max(min(waits), 0.001)

    async def _tick(self) -> None:
        try:
            ledger = self._engine.store.load()
            self._choice.saw(ledger)
            self._start_sweep(ledger)
            if monotonic() >= self._retry_at and (trigger := self._trigger(ledger)):
                await self._attempt(trigger)
            self.after_tick()
        except Refusal as refused:
            if refused.diagnostics[0].code not in ("locked", "interrupted"):
                self._log.problems(refused.diagnostics)
                self._retry_at, self.view.failing = monotonic() + min(self._interval, 5), True
                self.view.health = replace(self.view.health, failed_passes=self.view.health.failed_passes + 1)
            elif not self._engine.stop.asked.is_set():
                await asyncio.sleep(0.05)
                self._wake.set()
        self._log.problems(self._choice.problems)
        self.view.health = replace(self.view.health, config_ok=not self._choice.problems)

    def _start_sweep(self, ledger: Ledger) -> None:
        if self._sweeping or monotonic() < self._next_sweep:
            return
        if site := self._choice.stored(ledger) or self._choice.offer.site:
            self._next_sweep = monotonic() + self._interval
            self._sweep.start(site, ledger)
            self._sweeping = asyncio.create_task(self._wait_for_sweep(jobs=bool(ledger.jobs)))
            self._sweeping.add_done_callback(lambda _: self._wake.set())

    async def _wait_for_sweep(self, *, jobs: bool) -> None:
        asked_at = clock()
        # At a start the caps may be long out of date, so a pass follows soon whoever has answered.
        patience = self._interval if self.view.plan else SECONDS_FOR_FIRST_OFFER
        if jobs:
            self._jobs = (await asyncio.gather(running_jobs(10), self._sweep.wait(patience)))[0], asked_at
        else:
            await self._sweep.wait(patience)

    def _trigger(self, ledger: Ledger) -> str | None:
        seen, ramp = self._seen, self._engine.ramp
        if self._due and clock() >= self._due:
            return "schedule"
        if self._sweeping and self._sweeping.done():
            return "drift"
        if seen is None:
            return None
        candidate = self._choice.candidate(ledger)
        if candidate and not (
            self._dry_run and self.view.plan and self.view.plan.site.documents is candidate.documents
        ):
            return "commit"
        if any(getattr(ledger, part) != getattr(seen, part) for part in ("documents", "holds", "pause", "jobs")):
            return "ledger"
        return "retry" if self.view.failing else "ramp" if ramp and ramp.behind else None

    async def _attempt(self, trigger: str) -> None:
        store, began = self._engine.store, monotonic()
        with ExitStack() as stack:
            if not self._dry_run:
                stack.enter_context(store.lock(holder("watch")))
            ledger = store.load()
            self._choice.saw(ledger)
            plan = await self._pass(ledger, trigger)
            self._seen = store.load()
            self._choice.saw(self._seen, ours=not self._dry_run)
        self._publish(plan, monotonic() - began)

    async def _pass(self, ledger: Ledger, trigger: str) -> Plan:
        choice, intent = self._choice, Intent(trigger=trigger, measured=True)
        if site := choice.candidate(ledger):
            self._backoff.clear()
            try:
                return await self._enforce(site, ledger, choice.intent_for(site, ledger, intent))
            except Refusal as refused:
                if refused.diagnostics[0].code.startswith(("state-", "lock", "interrupted")):
                    raise
                choice.decline(site, ledger, refused.diagnostics)
        if (site := choice.stored(ledger)) is None:
            raise refusal("empty-ledger", "no config has been applied yet, and the one on offer cannot be")
        if trigger in ("schedule", "ledger"):
            self._backoff.clear()
            self._sweep.forget_meters()
        return await self._enforce(site, ledger, intent)

    async def _enforce(self, site: Site, ledger: Ledger, intent: Intent) -> Plan:
        engine, now = self._engine, clock()
        if not self._dry_run:
            check_ledger(site, ledger, intent)
        observed = await engine.stop.unless_asked(self._observe(site, ledger))
        if self._dry_run:
            planned = with_cluster(plan_offline(site, ledger, now, intent, observed), await survey_cluster(site, now))
            last = self.view.plan
            if planned.has_changes and not (
                last and (last.changes, last.actions) == (planned.changes, planned.actions)
            ):
                self._log.did(planned, intent.trigger, dry_run=True)
            return planned

        self._rivals.drifted(drifted(observed.nodes, ledger))
        if (jobs := without_gone(ledger.jobs, *self._jobs)) is not ledger.jobs:
            ledger = replace(ledger, jobs=jobs)
        resting = {chip: why for chip, why in self._backoff.resting().items() if chip.node in site.nodes}
        done = await engine.run(site, ledger, replace(observed, stuck=resting), now, intent)
        self._backoff.failed(done.stuck, resting)
        if done.plan.has_changes:
            self._log.did(done.plan, intent.trigger, dry_run=False)
        health = self.view.health
        self.view.health = replace(
            health, writes=health.writes + done.writes, failed_writes=health.failed_writes + done.failed_writes
        )
        return done.plan

    async def _observe(self, site: Site, ledger: Ledger) -> Observed:
        if self._sweeping and self._sweeping.done():
            self._sweeping = None
            return await self._sweep.take(site, ledger, check=not self._dry_run)
        return await self._sweep.glance(site, ledger)

    def _publish(self, plan: Plan, seconds: float) -> None:
        diagnostics = [*self._choice.problems, *plan.diagnostics, *self._rivals.warnings()]
        self._log.problems(diagnostics)
        table, health = plan.ledger.caps, self.view.health
        unread = table.unread_since != UNKNOWN
        grace_ends = table.unread_since[unread] / 1000 + plan.site.settings.unreachable_grace
        moments = [
            datetime.fromtimestamp(end + 0.002, UTC) for end in grace_ends[grace_ends >= plan.now.timestamp()].tolist()
        ]
        self._due = min([*moments, *(event.at for event in plan.upcoming[:1])], default=None)
        self.view.plan = replace(plan, diagnostics=diagnostics)
        self.view.failing = any(diagnostic.code == "interrupted" for diagnostic in diagnostics)
        self.view.health = replace(
            health,
            passes=health.passes + 1,
            failed_passes=health.failed_passes + self.view.failing,
            last_pass_at=clock(),
            last_pass_seconds=seconds,
            unreachable_nodes=len(set(table.layout.node_of[unread].tolist())),
        )
