"""`reconciler resume`."""

from pathlib import Path

import click

from reconciler.cli.emergency import overriding, run_override
from reconciler.engine.operations import emergency
from reconciler.engine.operations.emergency import EmergencyCommand


@click.command()
@overriding
def command(path: Path, state: str | None, output: str, lock_timeout: float) -> int:
    """Allow raises again, and make those that were held back."""
    return run_override(EmergencyCommand("resume", emergency.resume, lock_timeout), path, state, output)
