"""Monitor the clock, the nodes, the meters and Slurm's jobs, whether or not a pass is running."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime, timedelta
from math import inf
from time import monotonic

import numpy as np

from reconciler.engine.engine import Engine
from reconciler.engine.observe.clocks import ClockJumps
from reconciler.engine.observe.meter_memory import MeterMemory
from reconciler.engine.observe.meters import DEFAULT_INTERVAL, Meters
from reconciler.engine.watch.reporting.log import WatchLog
from reconciler.model.inbox import EndJob
from reconciler.model.layout import UNKNOWN
from reconciler.model.ledger import Excursion
from reconciler.model.observed import MeterReading
from reconciler.model.units import format_duration
from reconciler.planner.budgets.power_graph import nodes_under
from reconciler.planner.inputs.gather import gather_inputs
from reconciler.planner.measured.excursions import declared_limits
from reconciler.planner.options import CapsBeforePass, Options
from reconciler.schedulers.slurm.ended_jobs import running_jobs, without_ended

SECONDS_FOR_SQUEUE = 10
LEAST_SECONDS_A_METER_READING_STANDS = 10


class SiteMonitor:
    def __init__(self, engine: Engine, log: WatchLog, interval: float, *, dry_run: bool) -> None:
        self._engine, self._journal, self._log = engine, engine.journal, log
        self._interval, self._dry_run = interval, dry_run
        self._clock, self._meters, self._meter_memory = (
            ClockJumps(self._journal.base.clocks.store_ahead),
            Meters(engine),
            MeterMemory(),
        )
        self._sweep_began: float | None = monotonic()
        self._ended_sweep_began: float | None = None
        self._next_sweep, self._swept_after_doubt = monotonic() + interval, -inf
        self._awaited = set(self._journal.site.nodes)
        self._squeue: tuple[asyncio.Task[set[str] | None], datetime] | None = None
        self.excursion_edits: dict[str, tuple[Excursion | None, Excursion | None]] = {}
        """By element: the excursion in the stored ledger, and what this process's readings have made of it since."""
        self.excursions_moved = False
        engine.reader.ask(self._awaited)
        self._ask_squeue()

    def observe(self) -> None:
        self._watch_clock()
        self._sweep()
        self._follow_meters()
        self._end_jobs_that_are_gone()

    def after_load(self) -> None:
        """An excursion that another process has changed meanwhile is that process's."""
        stored = self._journal.base.excursions
        self.excursion_edits = {
            name: edit for name, edit in self.excursion_edits.items() if stored.get(name) == edit[0]
        }
        self._put_excursions({name: new for name, (_, new) in self.excursion_edits.items()})
        self._watch_clock()

    def excursions_committed(self) -> Callable[[asyncio.Future[None]], None]:
        """A pass is being recorded. Returns what to call with its commit."""
        recorded, self.excursions_moved = dict(self.excursion_edits), False

        def committed(commit: asyncio.Future[None]) -> None:
            for name, (_, new) in () if commit.exception() else recorded.items():
                if name in self.excursion_edits and (latest := self.excursion_edits.pop(name)[1]) != new:
                    self.excursion_edits[name] = new, latest

        return committed

    @property
    def sweep_is_done(self) -> bool:
        return self._ended_sweep_began is not None

    def take_sweep(self, *, first: bool) -> float | None:
        """When the sweep that has ended began, if one has. The pass that is starting acts on its readings.

        The first pass waits for the first sweep itself.
        """
        began, self._ended_sweep_began, self.excursions_moved = self._ended_sweep_began, None, False
        if first and began is None:
            began, self._sweep_began = self._sweep_began, None
        return began

    def sweep_soon(self) -> None:
        self._next_sweep = -inf

    def meter_readings(self) -> dict[str, MeterReading]:
        return self._meters.latest(max(3 * self._meter_interval, LEAST_SECONDS_A_METER_READING_STANDS))

    def close(self) -> None:
        self._meters.close()
        if self._squeue:
            self._squeue[0].cancel()

    def _watch_clock(self) -> None:
        journal = self._journal
        if (jump := self._clock.jump(journal.base.clocks.store_ahead)) is not None:
            how = f"{'forward' if jump > timedelta() else 'back'} by {format_duration(abs(jump.total_seconds()))}"
            moved = f"the clock has jumped {how}" if jump else "the state store's clock has jumped"
            self._log.say(
                "warning", "clock-jump", f"{moved}; limits in force stay so until their time has also elapsed"
            )
            journal.shift_times(jump)
            self._put_excursions(
                {name: found.shifted(jump) for name, found in journal.base.excursions.items()}, edit=True
            )
        journal.base = journal.base.with_clocks(kept_in_force=self._clock.kept_in_force(journal.site, journal.base))

    def _sweep(self) -> None:
        engine, journal, now = self._engine, self._journal, monotonic()
        self._awaited &= engine.reader.pending
        # Another process may have lowered caps without the lock, and the ledger should learn which.
        if self._swept_after_doubt < (doubt_until := engine.inbox.doubt_until) < now:
            self._swept_after_doubt, self._next_sweep = doubt_until, now
        if self._sweep_began is not None and (not self._awaited or now >= self._next_sweep):
            self._ended_sweep_began, self._sweep_began = self._sweep_began, None
        if now >= self._next_sweep:
            # Nodes that failed or hung last time are not waited for, and are taken whenever they answer.
            slow = engine.reader.pending.union(journal.site.layout.nodes_of(journal.table.unread_since != UNKNOWN))
            engine.reader.sweep()
            self._awaited = engine.reader.pending - slow
            self._sweep_began, self._next_sweep = now, now + self._interval
            self._ask_squeue()

    @property
    def _meter_interval(self) -> float:
        return self._journal.site.settings.meter_interval or min(DEFAULT_INTERVAL, self._interval)

    def _follow_meters(self) -> None:
        if not (fresh := self._meters.poll(self._meter_interval)):
            return
        journal, site, now = self._journal, self._journal.site, self._journal.now()
        meters, limits = (
            self._meter_memory.paired(site, journal.base, fresh, now),
            declared_limits(site, journal.base, now),
        )
        high = [name for name, reading in meters.items() if (reading.watts or 0) > limits[name]]
        if high or not journal.base.excursions.keys().isdisjoint(meters):
            observed = replace(journal.observed(-inf), meters=meters, stuck={})  # A cut tries every chip again.
            options = Options(measured=True, began=CapsBeforePass(journal.base.caps, journal.table))
            found, known = (
                gather_inputs(site, journal.ledger(), observed, now, options).ledger.excursions,
                journal.base.excursions,
            )
            self._put_excursions(
                {name: found.get(name) for name in meters if found.get(name) != known.get(name)}, edit=True
            )
        if high:
            # A cut is sized by what the GPUs draw, so have that fresh by the meter's next reading.
            self._engine.reader.ask(site.layout.nodes[at] for at in np.flatnonzero(nodes_under(site, high)).tolist())

    def _put_excursions(self, changes: dict[str, Excursion | None], *, edit: bool = False) -> None:
        ledger = self._journal.base
        for name, new in changes.items() if edit else ():
            self.excursion_edits[name] = self.excursion_edits.get(name, (ledger.excursions.get(name),))[0], new
            self.excursions_moved = True
        if changes:
            excursions = {name: found for name, found in {**ledger.excursions, **changes}.items() if found}
            self._journal.base = replace(ledger, excursions=excursions)

    def _ask_squeue(self) -> None:
        if self._journal.base.jobs and not self._squeue and not self._dry_run:
            self._squeue = asyncio.create_task(running_jobs(SECONDS_FOR_SQUEUE)), self._journal.now()

    def _end_jobs_that_are_gone(self) -> None:
        if self._squeue and self._squeue[0].done():
            (answer, asked_at), self._squeue, jobs = self._squeue, None, self._journal.base.jobs
            for job_id in jobs.keys() - without_ended(jobs, answer.result(), asked_at).keys():
                self._engine.inbox.post(EndJob(job_id, jobs[job_id].restarts))
