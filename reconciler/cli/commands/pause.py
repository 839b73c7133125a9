"""`reconciler pause`: stop caps from being raised."""

from pathlib import Path

import click

from reconciler.cli.emergency import emergency_options, run_emergency_command
from reconciler.engine.operations import emergency
from reconciler.engine.operations.emergency import EmergencyCommand


@click.command()
@emergency_options
@click.option("--reason", required=True, help="Why. It is shown in every plan and status.")
def command(path: Path, state: str | None, output: str, lock_timeout: float, reason: str) -> int:
    """Stop every cap from being raised until `reconciler resume`. Caps are still lowered when a limit needs it."""
    if not reason.strip():
        raise click.UsageError("--reason is blank; say why raises are paused.")
    return run_emergency_command(EmergencyCommand("pause", emergency.pause(reason), lock_timeout), path, state, output)
