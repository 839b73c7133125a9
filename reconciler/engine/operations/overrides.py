"""For emergencies, without git: hold an element under a limit, and pause or resume raises."""

from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime
from math import ceil

from reconciler.config.load import load_applied
from reconciler.engine.control import clock, whoami
from reconciler.engine.passes.decide import Intent, check_ledger
from reconciler.engine.passes.ramp import Ramp
from reconciler.engine.passes.run import Engine
from reconciler.engine.watch.sweep import Sweep
from reconciler.model.diagnostics import refusal
from reconciler.model.ledger import Hold, Ledger, Pause
from reconciler.model.names import did_you_mean
from reconciler.model.plan import Plan
from reconciler.model.site import Site

Edit = Callable[[Site, Ledger], Ledger]

# An emergency does not wait for a hung BMC. For a node that is slower than this, the ledger's word is taken.
SECONDS_TO_READ = 3


async def override(engine: Engine, trigger: str, edit: Edit) -> Plan:
    """Edit the ledger and act on it, under the config last applied: an emergency is no time to apply anything else."""
    ledger = engine.store.load()
    site, intent, now = load_applied(ledger), Intent(trigger=trigger, cluster=False), clock()
    ledger = edit(site, ledger)
    check_ledger(site, ledger, intent)
    async with Sweep(engine.fleet) as sweep:
        sweep.start(site, ledger, meters=False)
        await engine.stop.unless_asked(sweep.wait(SECONDS_TO_READ))
        observed = await engine.stop.unless_asked(sweep.take(site, ledger, check=False))
    ramp = Ramp()
    reached = (await replace(engine, ramp=ramp).run(site, ledger, observed, now, intent)).plan
    return replace(reached, diagnostics=[*reached.diagnostics, *ramp.notices(reached)])


def _check_element(site: Site, element: str) -> None:
    if element not in site.elements:
        hint = did_you_mean(element, site.elements)
        raise refusal("dangling-name", f"the config last applied has no element named {element}{hint}")


def hold(element: str, watts: float, seconds: float, reason: str) -> Edit:
    def edit(site: Site, ledger: Ledger) -> Ledger:
        _check_element(site, element)
        # Times are shown in whole seconds, and the hold must end when it is shown to.
        held = Hold(watts, datetime.fromtimestamp(ceil(clock().timestamp() + seconds), UTC), reason, whoami())
        return replace(ledger, holds={**ledger.holds, element: held})

    return edit


def clear(element: str) -> Edit:
    def edit(site: Site, ledger: Ledger) -> Ledger:
        if element not in ledger.holds:
            _check_element(site, element)
        holds = {name: held for name, held in ledger.holds.items() if name != element}
        return replace(
            ledger, holds=holds, excursions={n: found for n, found in ledger.excursions.items() if n != element}
        )

    return edit


def pause(reason: str) -> Edit:
    return lambda _site, ledger: replace(ledger, pause=Pause(clock(), reason, whoami()))


def resume(_site: Site, ledger: Ledger) -> Ledger:
    return replace(ledger, pause=None)
