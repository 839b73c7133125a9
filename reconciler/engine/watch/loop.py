"""Repeat the pass: at each commit, each sweep for drift, and each moment that the config or the ledger names."""

import asyncio
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from datetime import UTC, datetime
from time import monotonic

from reconciler.engine.control import clock, holder
from reconciler.engine.kueue import survey_cluster, with_cluster
from reconciler.engine.passes.decide import Intent, check_ledger
from reconciler.engine.passes.preview import plan_offline
from reconciler.engine.passes.ramp import Ramp
from reconciler.engine.passes.run import Engine
from reconciler.engine.slurm.gone import running_jobs, without_gone
from reconciler.engine.watch.choice import Choice
from reconciler.engine.watch.log import Log
from reconciler.engine.watch.sweep import Sweep, drifted
from reconciler.engine.watch.troubles import Backoff, Rivals
from reconciler.engine.watch.view import View
from reconciler.model.diagnostics import Refusal, error, refusal
from reconciler.model.layout import UNKNOWN
from reconciler.model.ledger import Ledger
from reconciler.model.observed import Observed
from reconciler.model.plan import Plan
from reconciler.model.site import Site

# Seconds between looks at the ledger, for what other processes have done, and between the steps of a ramp.
TICK = 0.5
# With a config stored, this is all that a start waits for the source.
SECONDS_FOR_FIRST_OFFER = 3


class Watcher:
    def __init__(self, engine: Engine, choice: Choice, log: Log, interval: float, *, dry_run: bool) -> None:
        self._choice, self._log, self._interval, self._dry_run = choice, log, interval, dry_run
        self._ramp = Ramp()
        self._engine = replace(engine, ramp=self._ramp)
        self._sweep = Sweep(engine.fleet)
        self._backoff, self._rivals = Backoff(max(2 * interval, 4)), Rivals(max(20 * interval, 900))
        self._wake, self._offered = asyncio.Event(), asyncio.Event()
        self._sweeping: asyncio.Task[None] | None = None
        self._next_sweep = self._retry_at = 0.0
        self._due: datetime | None = None
        self._seen: Ledger | None = None
        self._jobs: tuple[set[str] | None, datetime] = None, clock()
        self.view = View(log)
        self.after_tick: Callable[[], None] = lambda: None

    async def run(self) -> None:
        stop = self._engine.stop
        following = asyncio.create_task(self._follow())
        following.add_done_callback(lambda _: self._offered.set())
        waking = asyncio.create_task(stop.asked.wait())
        waking.add_done_callback(lambda _: self._wake.set())
        try:
            async with self._sweep:
                await self._begin(following)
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

    async def _begin(self, following: asyncio.Task[None]) -> None:
        """Refuse to start where there is nothing that could be enforced."""
        choice, ledger = self._choice, self._engine.store.load()
        choice.saw(ledger)
        with suppress(TimeoutError, Refusal):
            patience = SECONDS_FOR_FIRST_OFFER if ledger.documents else None
            await self._engine.stop.unless_asked(asyncio.wait_for(self._offered.wait(), patience))
        if following.done():
            following.result()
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
                self.view.failed(refused)
                self._retry_at = monotonic() + min(self._interval, 5)
            elif not self._engine.stop.asked.is_set():
                await asyncio.sleep(0.05)
                self._wake.set()
        self.view.config_has(self._choice.problems)

    def _start_sweep(self, ledger: Ledger) -> None:
        if self._sweeping or monotonic() < self._next_sweep:
            return
        if site := self._choice.candidate(ledger) or self._choice.stored(ledger) or self._choice.offer.site:
            self._next_sweep = monotonic() + self._interval
            self._sweep.start(site, ledger, spread=self.view.plan is not None)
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
        seen = self._seen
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
        return "retry" if self.view.failing else "ramp" if self._ramp.behind else None

    async def _attempt(self, trigger: str) -> None:
        store, began, sweeping = self._engine.store, monotonic(), self._sweeping
        with ExitStack() as stack:
            if not self._dry_run:
                stack.enter_context(store.lock(holder("watch")))
            ledger = store.load()
            self._choice.saw(ledger)
            plan = await self._pass(ledger, trigger)
            self._seen = store.load()
            self._choice.saw(self._seen, ours=not self._dry_run)
        self._due = _next_moment(plan)
        more = [*self._rivals.warnings(), *self._ramp.notices(plan)]
        self.view.passed(plan, more, monotonic() - began, swept=sweeping is not self._sweeping)

    async def _pass(self, ledger: Ledger, trigger: str) -> Plan:
        choice, intent = self._choice, Intent(trigger=trigger, measured=True, cluster=trigger != "ramp")
        if site := choice.candidate(ledger):
            swept = bool(self._sweeping and self._sweeping.done())
            self._backoff.clear()
            try:
                return await self._enforce(site, ledger, choice.intent_for(site, ledger, replace(intent, cluster=True)))
            except Refusal as refused:
                if refused.diagnostics[0].code.startswith(("state-", "lock", "interrupted")):
                    raise
                choice.decline(site, ledger, refused.diagnostics)
            except Exception as problem:
                # A commit that trips a bug must not end the enforcement of the config before it.
                choice.decline(
                    site, ledger, (error("internal", f"this is a bug: {type(problem).__name__}: {problem}"),)
                )
            if swept:
                self._next_sweep = 0  # Its readings went with the plan that was declined.
            ledger = self._engine.store.load()
        if (site := choice.stored(ledger)) is None:
            raise refusal("empty-ledger", "no config has been applied yet, and the one on offer cannot be")
        if trigger in ("schedule", "ledger"):
            self._backoff.clear()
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
        return await self._carry_out(site, ledger, observed, now, intent)

    async def _carry_out(self, site: Site, ledger: Ledger, observed: Observed, now: datetime, intent: Intent) -> Plan:
        drift = drifted(observed.nodes, ledger)
        self._rivals.drifted(drift)
        if self._seen:
            self._ramp.saw(self._seen.caps, ledger.caps, site.settings.ramp_up)
        if intent.trigger == "drift" and self._ramp.behind and not drift:
            intent = replace(intent, trigger="ramp")
        if (jobs := without_gone(ledger.jobs, *self._jobs)) is not ledger.jobs:
            ledger = replace(ledger, jobs=jobs)
        resting = {chip: why for chip, why in self._backoff.resting().items() if chip.node in site.nodes}
        done = await self._engine.run(site, ledger, replace(observed, stuck=resting), now, intent)
        self._backoff.failed(done.stuck, resting, done.plan)
        if any(change.kind == "Topology" for change in done.plan.changes):
            self._next_sweep = 0  # It may have mended a node's address.
        # A ramp takes two steps a second, and only its first and last are worth a line.
        only_raises = all(sum(action.after) > sum(action.before) for action in done.plan.actions)
        if done.plan.has_changes and not (intent.trigger == "ramp" and self._ramp.behind and only_raises):
            self._log.did(done.plan, intent.trigger, dry_run=False)
        self.view.wrote(done)
        return done.plan

    async def _observe(self, site: Site, ledger: Ledger) -> Observed:
        if self._sweeping and self._sweeping.done():
            self._sweeping = None
            return await self._sweep.take(site, ledger, check=not self._dry_run)
        return await self._sweep.glance(site, ledger)


def _next_moment(plan: Plan) -> datetime | None:
    """When a limit, an allocation or an unread GPU's grace next starts or ends."""
    since = plan.ledger.caps.unread_since
    grace_ends = since[since != UNKNOWN] / 1000 + plan.site.settings.unreachable_grace
    ahead = grace_ends[grace_ends >= plan.now.timestamp()]
    moments = [datetime.fromtimestamp(ahead.min() + 0.002, UTC)] if len(ahead) else []
    return min([*moments, *(event.at for event in plan.upcoming[:1])], default=None)
