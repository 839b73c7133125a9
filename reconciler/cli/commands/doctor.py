"""`reconciler doctor`."""

from pathlib import Path

import click

from reconciler.cli import options
from reconciler.cli.output import colour, emit, progress, show_diagnostics
from reconciler.cli.running import reading, writing
from reconciler.engine.engine import Engine
from reconciler.engine.fleet import Fleet
from reconciler.engine.operations.doctor.checks import examine
from reconciler.engine.operations.doctor.proof import prove_writes
from reconciler.model.diagnostics import warning
from reconciler.model.reports.doctor import Check, healthy
from reconciler.model.site import Site
from reconciler.render.text.doctor import doctor_json, doctor_text
from reconciler.state.protocol import Store

_UNNAMED = "no --state is named, so the lock keeps out only passes that use PATH/.reconciler; name the site's ledger"


@click.command()
@options.path
@options.state
@click.option("--output", "-o", type=click.Choice(["text", "json"]), default="text", help="The form of the result.")
@options.ref
@click.option("--write", is_flag=True, help="Also lower one GPU of each node by 10 W, and restore it.")
@click.option("--yes", "-y", is_flag=True, expose_value=False, hidden=True)  # Scripts pass it to whatever writes.
@options.lock_timeout()
def command(path: Path, state: str | None, output: str, ref: str | None, write: bool, lock_timeout: float) -> int:
    """Check each node's reachability, credentials, model and persistence, and each meter.

    Without --write, it changes nothing and needs no state.
    """
    site = options.load_site(path, ref)
    with options.opened(state if write else None, path) as store:
        if write and site.has_real_drivers:
            if not state:
                show_diagnostics([warning("state-needed", _UNNAMED)])
            checks = writing(
                store, "doctor --write", lock_timeout, lambda _: site, lambda engine: _with_writes(engine, site)
            )
        else:
            checks = reading(_without_writes(store, site))
    emit(doctor_json(checks) if output == "json" else doctor_text(checks, colour=colour()))
    return 0 if healthy(checks) else 3


async def _without_writes(store: Store, site: Site) -> list[Check]:
    async with Fleet(store, progress) as fleet:
        return (await examine(site, fleet)).checks


async def _with_writes(engine: Engine, site: Site) -> list[Check]:
    checks, readings = await engine.stop.unless_asked(examine(site, engine.fleet))
    proofs = await prove_writes(engine, site, readings)
    # What was tried says more than what a reading suggested.
    proved = {check.subject for check in proofs if check.status == "ok"}
    return [check for check in checks if check.topic != "write" or check.subject not in proved] + proofs
