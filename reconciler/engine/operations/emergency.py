"""For emergencies, without git: hold an element under a limit, and pause or resume raises.

The order goes into the inbox. It is then carried out by a pass of this process if the lock is free, by the lock's
holder if that answers, and otherwise, as far as it takes cuts, without the lock.
"""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from math import ceil, inf
from time import monotonic

from reconciler.config.load import load_applied
from reconciler.engine.control import ProgressDisplay, StopRequest, clock, in_background, whoami
from reconciler.engine.engine import Engine, running_engine
from reconciler.engine.observe.meters import read_meters_once
from reconciler.engine.operations.apply import as_one, run_passes
from reconciler.engine.passes.decide.checks import PassSettings
from reconciler.engine.passes.decide.conditions import conditions_now
from reconciler.engine.passes.execute.ramp import Ramp
from reconciler.engine.passes.execute.without_lock import CutsWithoutLock
from reconciler.engine.passes.record import reached
from reconciler.engine.passes.run import INTERRUPTED, Pass
from reconciler.engine.state.lock import LockKeeper
from reconciler.engine.state.thread import LoadedState, StateProblem, load
from reconciler.model.diagnostics import Diagnostic, Refusal, error, info, refusal, warning
from reconciler.model.inbox import ClearHold, Inbox, SetHold, SetPause
from reconciler.model.ledger import Hold, Ledger, Pause
from reconciler.model.names import did_you_mean
from reconciler.model.observed import Observed
from reconciler.model.plan import Plan
from reconciler.model.site import Site
from reconciler.planner.adopt import adopt
from reconciler.planner.measured.excursions import SECONDS_OF_LAG
from reconciler.planner.safety.verdict import with_verdict
from reconciler.state.protocol import Store

Order = SetHold | ClearHold | SetPause

SECONDS_FOR_THE_STATE = 0.7
SECONDS_FOR_STORING = 0.3
SECONDS_FOR_FIRST_READINGS = 0.5
SECONDS_BETWEEN_READINGS = 1
# A silent node is waited for briefly, or, where the verdict of `limit` hangs on it, as long as the slowest read takes.
SECONDS_FOR_ANY_NODE = 3
SECONDS_FOR_A_NODE_THAT_MATTERS = 60
# Beyond `settle`, for the lock's holder to make the raises that an order allows, so that they can be reported.
SECONDS_FOR_THE_HOLDERS_RAISES = 5
LEAST_SECONDS_FOR_THE_HOLDERS_CUTS = 10


def hold(element: str, watts: float, seconds: float, reason: str) -> Callable[[Site, Ledger], Order]:
    def order(site: Site, ledger: Ledger) -> Order:
        _check_element(site, element)
        # Times are shown in whole seconds, and the hold must end when it is shown to.
        until = datetime.fromtimestamp(ceil(clock().timestamp() + ledger.clocks.store_ahead + seconds), UTC)
        return SetHold(element, Hold(watts, until, reason, whoami()))

    return order


def clear(element: str) -> Callable[[Site, Ledger], Order]:
    def order(site: Site, ledger: Ledger) -> Order:
        if element not in ledger.holds:
            _check_element(site, element)
        return ClearHold(element)

    return order


def pause(reason: str) -> Callable[[Site, Ledger], Order]:
    return lambda _site, _ledger: SetPause(Pause(clock(), reason, whoami()))


def resume(_site: Site, _ledger: Ledger) -> Order:
    return SetPause(None)


def _check_element(site: Site, element: str) -> None:
    if element not in site.elements:
        hint = did_you_mean(element, site.elements)
        raise refusal("dangling-name", f"the config last applied has no element named {element}{hint}")


@dataclass(frozen=True)
class EmergencyCommand:
    command: str
    order_for: Callable[[Site, Ledger], Order]
    lock_timeout: float
    config_folder: Callable[[], Site] | None = None
    """Loads the config to cut by where the state cannot be read. Only a hold has a use for it."""


async def override(store: Store, stop: StopRequest, asked: EmergencyCommand, progress: ProgressDisplay) -> Plan:
    """It acts by the config last applied: an emergency is no time to apply anything else."""
    site, loaded = await stop.unless_asked(_starting_point(store, asked))
    order = asked.order_for(site, loaded.ledger)
    async with running_engine(store, stop, site, loaded, progress) as engine:
        return await _OrderRunner(engine, asked, order).run()


async def _starting_point(store: Store, asked: EmergencyCommand) -> tuple[Site, LoadedState]:
    loading = in_background(lambda: load(store))
    await asyncio.wait([loading], timeout=SECONDS_FOR_THE_STATE)

    def has_loaded() -> bool:
        return loading.done() and not isinstance(loading.exception(), Refusal)

    if asked.config_folder and not has_loaded():
        reading_config = in_background(asked.config_folder)
        while not has_loaded() and not reading_config.done():
            unfinished = [work for work in (loading, reading_config) if not work.done()]
            await asyncio.wait(unfinished, return_when=asyncio.FIRST_COMPLETED)
        if not has_loaded() and not (no_config := reading_config.exception()):
            site = reading_config.result()
            return site, LoadedState(adopt(site, Ledger(), Observed(), clock()), Inbox())
        await asyncio.wait([loading])
        if isinstance(no_state := loading.exception(), Refusal) and isinstance(no_config, Refusal):
            advice = info("no-config", "without its state, `limit` needs the config folder as PATH")
            raise Refusal([*no_state.diagnostics, advice, *no_config.diagnostics[:3]])
    loaded = await loading
    if not loaded.ledger.documents:
        raise refusal("empty-ledger", f"nothing has been applied to {store.location}; check --state, or apply first")
    return load_applied(loaded.ledger), loaded


class _OrderRunner:
    def __init__(self, engine: Engine, asked: EmergencyCommand, order: Order) -> None:
        self._engine, self._journal, self._asked, self._order = engine, engine.journal, asked, order
        self._began, self._caps_before = monotonic(), (engine.journal.site.layout, engine.journal.as_found())
        self._pass_settings = PassSettings(trigger=asked.command, cluster=False, needs_writable_state=False)
        self._lock, self._ramp = LockKeeper(engine, asked.command), Ramp()
        # The lock is asked for first, so that an idle watcher does not take it and carry the order out in our place.
        self._lock.poll(wanted=self._has_ledger)
        self._message = engine.inbox.post(order)
        self._cuts = CutsWithoutLock(engine, self._message)
        self._reached: Plan | None = None
        self._reached_for: object = None
        self._others_acted = False
        self._read_at = -inf
        self._silent_nodes_matter: tuple[int, bool] | None = None

    @property
    def _has_ledger(self) -> bool:
        return bool(self._journal.base.documents)

    @property
    def _is_cut(self) -> bool:
        return isinstance(self._order, SetHold)

    @property
    def _is_stored(self) -> bool:
        return self._engine.inbox.is_stored(self._message)

    @property
    def _pass_needed(self) -> bool:
        return self._reached_for != (conditions_now(self._journal), self._journal.surprises)

    async def run(self) -> Plan:
        engine = self._engine
        await self._store_order()
        while not engine.stop.asked.is_set():
            try:
                await self._turn()
                if self._is_done():
                    break
                await engine.wait()
            except StateProblem as problem:
                self._lock.lost(problem)
        await engine.wait_for_writes()
        return await self._judged(self._report())

    async def _store_order(self) -> None:
        """A cut goes ahead without that. Any other order is nothing unless it is stored."""
        inbox = self._engine.inbox
        while not self._is_stored and not inbox.post_problem and not self._engine.stop.asked.is_set():
            if self._is_cut and monotonic() - self._began > SECONDS_FOR_STORING:
                break
            await self._engine.wakeup.wait(0.01)
        if inbox.post_problem and not self._is_cut:
            raise inbox.post_problem

    async def _turn(self) -> None:
        engine, journal, lock = self._engine, self._journal, self._lock
        stored = journal.stored
        if lock.poll(wanted=self._has_ledger and self._pass_needed):
            self._ramp.saw(stored.caps, journal.stored.caps, journal.site.settings.ramp_up)
            if self._has_ledger and journal.base.documents != journal.site.documents:
                engine.use_site(load_applied(journal.base))
        engine.take_messages(jobs=True)
        if lock.held:
            await self._run_pass()
        elif self._pass_needed and (lock.out_of_reach or not self._has_ledger):
            self._others_acted |= lock.refused
            self._cut_without_lock()
        self._read_nodes()

    async def _run_pass(self) -> None:
        engine, journal = self._engine, self._journal

        def read_once_cutting(running: Pass) -> None:
            if running.plan or engine.writer.busy:
                self._read_nodes()

        try:
            result = await run_passes(engine, self._pass_settings, ramp=self._ramp, at_each_turn=read_once_cutting)
        finally:
            released = self._lock.release()
        if result.problem:
            raise result.problem
        self._reached = as_one(self._reached, result.plan) if self._reached else result.plan
        self._reached_for = result.conditions, journal.surprises
        await released

    def _cut_without_lock(self) -> None:
        reader = self._engine.reader
        if not self._has_ledger:
            # With no ledger every cap is taken to be at its maximum until it is read, which would cut too deep.
            self._read_nodes()
            if reader.pending and monotonic() - max(reader.answered_at, self._read_at) < SECONDS_FOR_FIRST_READINGS:
                return
        if self._is_cut:
            self._cuts.step(state_is_lost=self._lock.state_is_lost or not self._has_ledger)

    def _read_nodes(self) -> None:
        """Every node once; then, over and over, those that someone else is cutting or could be raising again."""
        engine, layout = self._engine, self._journal.site.layout
        if self._read_at == -inf:
            if self._lock.held or self._reached or self._lock.out_of_reach or not self._has_ledger:
                self._read_at = monotonic()
                engine.reader.ask(engine.evidence({}).unseen, label="Reading")
        elif not self._lock.held and self._is_cut and monotonic() - self._read_at >= SECONDS_BETWEEN_READINGS:
            self._read_at = monotonic()
            waiting_for_holder = self._cuts.needed and not self._cuts.lowering and self._pass_needed
            engine.reader.ask(
                self._cuts.overloaded_nodes if waiting_for_holder else () if self._is_stored else layout.nodes
            )

    def _is_done(self) -> bool:
        engine, waited, timeout = self._engine, monotonic() - self._began, self._asked.lock_timeout
        if engine.writer.busy or self._read_at == -inf:
            return False
        if not self._is_stored:
            return waited >= max(timeout, SECONDS_FOR_ANY_NODE) and not self._cuts.needed
        if self._pass_needed:
            lifts = isinstance(self._order, ClearHold) or self._order == SetPause(None)
            for_raises = self._journal.site.settings.settle + SECONDS_FOR_THE_HOLDERS_RAISES if lifts else 1
            if (self._has_ledger and not self._lock.out_of_reach) or waited < min(timeout, for_raises):
                return False
            if self._is_cut and self._cuts.needed:
                return not self._cuts.lowering and waited >= max(timeout, LEAST_SECONDS_FOR_THE_HOLDERS_CUTS)
        return self._readings_are_in()

    def _readings_are_in(self) -> bool:
        reader = self._engine.reader
        quiet = monotonic() - max(reader.answered_at, self._engine.journal.last_written_at, self._began)
        if not reader.pending or quiet >= SECONDS_FOR_A_NODE_THAT_MATTERS:
            return True
        if quiet < SECONDS_FOR_ANY_NODE:
            return False
        if not self._silent_nodes_matter or self._silent_nodes_matter[0] != len(reader.pending):
            assessment = with_verdict(self._report(), self._engine.evidence({})).assessment
            matter = self._asked.command == "limit" and assessment is not None and assessment.verdict != "compliant"
            self._silent_nodes_matter = len(reader.pending), matter
        return not self._silent_nodes_matter[1]

    def _report(self) -> Plan:
        journal, report = self._journal, self._reached
        if report is None or self._pass_needed:
            present = reached.as_it_stands(reached.PassProgress(journal, self._pass_settings), journal.ledger())
            report = as_one(report, present) if report else present
        if self._others_acted and self._caps_before[0] == journal.site.layout:
            report = replace(
                report, actions=reached.net_actions(report, self._caps_before[1].confirmed, report.actions)
            )
        return replace(report, diagnostics=[*self._notices(report), *report.diagnostics, *self._ramp.notices(report)])

    def _notices(self, report: Plan) -> list[Diagnostic]:
        notices = [INTERRUPTED] * (self._engine.stop.asked.is_set() and INTERRUPTED not in report.diagnostics)
        if not self._is_stored:
            notices.append(error("hold-not-stored", self._not_stored))
        elif self._pass_needed and self._lock.problem:
            notices += (replace(found, severity="warning") for found in self._lock.problem.diagnostics)
        if self._cuts.took_over:
            holder = self._lock.other_holder[0]
            why = (
                f"{holder} did not answer" if holder and not self._lock.state_is_lost else "the state could not be used"
            )
            notices.append(warning("lowered-without-lock", f"caps were lowered without the lock, because {why}"))
        elif self._pass_needed and self._engine.inbox.is_waiting(self._message) and self._is_stored:
            notices.append(info("stored", "the order is stored, and every later pass obeys it"))
        return notices

    @property
    def _not_stored(self) -> str:
        cause = self._engine.inbox.post_problem or self._lock.problem or "the state did not answer"
        return f"the hold could not be stored, so another pass may undo its cuts: {cause}"

    async def _judged(self, report: Plan) -> Plan:
        """A meter lags behind a cut, so one that still reads too high is given a few seconds."""
        engine, give_up_at = self._engine, monotonic() + SECONDS_OF_LAG * bool(self._is_cut and report.actions)
        while True:
            meters = {} if engine.stop.asked.is_set() else await read_meters_once(engine)
            judged = with_verdict(
                report, engine.evidence(meters, cannot_enforce=None if self._is_stored else self._not_stored)
            )
            over_by_meter = judged.compliant and judged.assessment is not None and judged.assessment.verdict == "over"
            if not over_by_meter or monotonic() >= give_up_at:
                return judged
            await asyncio.sleep(SECONDS_BETWEEN_READINGS)
