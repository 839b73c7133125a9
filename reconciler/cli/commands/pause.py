"""`reconciler pause`."""

from pathlib import Path

import click

from reconciler.cli.emergency import overriding, run_override
from reconciler.engine.operations import emergency
from reconciler.engine.operations.emergency import EmergencyCommand


@click.command()
@overriding
@click.option("--reason", required=True, help="Shown in every plan and status.")
def command(path: Path, state: str | None, output: str, lock_timeout: float, reason: str) -> int:
    """Block every raise, but no reduction, until `reconciler resume`."""
    if not reason.strip():
        raise click.UsageError("expected a --reason that is not blank.")
    return run_override(EmergencyCommand("pause", emergency.pause(reason), lock_timeout), path, state, output)
