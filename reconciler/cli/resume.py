"""`reconciler resume`."""

from pathlib import Path

import click

from reconciler.cli.overriding import overriding, run_override
from reconciler.engine.operations import overrides
from reconciler.engine.operations.overrides import Override


@click.command()
@overriding
def command(path: Path, state: str | None, output: str, lock_timeout: float) -> int:
    """Allow raises again, and make those that were held back."""
    return run_override(Override("resume", overrides.resume, lock_timeout), path, state, output)
