"""The emergency commands, which need no git: hold an element under a limit, and pause or resume raises."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from math import ceil

from reconciler.config.load import load_applied
from reconciler.engine.control import ProgressDisplay, StopRequest, clock, in_background, whoami
from reconciler.engine.engine import running_engine
from reconciler.engine.operations.order_runner import Order, OrderRunner
from reconciler.engine.store_access.thread import LoadedState, load
from reconciler.model.diagnostics import Refusal, info, refusal
from reconciler.model.inbox import ClearHold, Inbox, SetHold, SetPause
from reconciler.model.ledger import Hold, Ledger, Pause
from reconciler.model.names import did_you_mean
from reconciler.model.observed import Observed
from reconciler.model.plan import Plan
from reconciler.model.site import Site
from reconciler.planner.adopt import adopt
from reconciler.state.protocol import Store

SECONDS_FOR_THE_STATE = 0.7


def hold(
    element: str, watts: float, seconds: float, reason: str, *, measured: bool = False
) -> Callable[[Site, Ledger], Order]:
    def order(site: Site, ledger: Ledger) -> Order:
        _check_element(site, element)
        if measured and not site.elements[element].meter:
            raise refusal("usage", f"--measured needs a meter, and {element} has none; leave it out to limit its caps")
        # Times are shown in whole seconds, and the hold must end when it is shown to.
        until = datetime.fromtimestamp(ceil(clock().timestamp() + ledger.clocks.store_ahead + seconds), UTC)
        return SetHold(element, Hold(watts, until, reason, whoami(), measured))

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
        return await OrderRunner(engine, order, asked.command, asked.lock_timeout).run()


async def _starting_point(store: Store, asked: EmergencyCommand) -> tuple[Site, LoadedState]:
    """The stored config and ledger. Where those are slow, unreadable or gone, a cut goes by the config folder."""
    loading = in_background(lambda: load(store))
    await asyncio.wait([loading], timeout=SECONDS_FOR_THE_STATE)

    def has_ledger() -> bool:
        return loading.done() and not loading.exception() and bool(loading.result().ledger.documents)

    if asked.config_folder and not has_ledger():
        reading_config = in_background(asked.config_folder)
        while not has_ledger() and not reading_config.done():
            unfinished = [work for work in (loading, reading_config) if not work.done()]
            await asyncio.wait(unfinished, return_when=asyncio.FIRST_COMPLETED)
        if not has_ledger() and not (no_config := reading_config.exception()):
            site, is_empty = reading_config.result(), loading.done() and not loading.exception()
            if site.has_real_drivers or not is_empty:
                return site, LoadedState(adopt(site, Ledger(), Observed(), clock()), Inbox())
        await asyncio.wait([loading])
        if isinstance(no_state := loading.exception(), Refusal) and isinstance(no_config, Refusal):
            advice = info("no-config", "the state cannot be read, so give `limit` the config folder as PATH")
            raise Refusal([*no_state.diagnostics, advice, *no_config.diagnostics[:3]])
    loaded = await loading
    if not loaded.ledger.documents:
        raise refusal("empty-ledger", f"nothing has been applied to {store.location}; check --state, or apply first")
    return load_applied(loaded.ledger), loaded
