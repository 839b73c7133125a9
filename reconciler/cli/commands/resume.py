"""`reconciler resume`: end a pause."""

from pathlib import Path

import click

from reconciler.cli.emergency import emergency_options, run_emergency_command
from reconciler.engine.operations import emergency
from reconciler.engine.operations.emergency import EmergencyCommand


@click.command()
@emergency_options
def command(path: Path, state: str | None, output: str, lock_timeout: float) -> int:
    """End `reconciler pause`, and raise the caps that it held back."""
    return run_emergency_command(EmergencyCommand("resume", emergency.resume, lock_timeout), path, state, output)
