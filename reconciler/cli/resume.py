"""`reconciler resume`."""

from pathlib import Path

import click

from reconciler.cli.overriding import overriding, run_override
from reconciler.engine.operations import overrides


@click.command()
@overriding
def command(path: Path, state: str | None, output: str, lock_timeout: float) -> int:
    """Allow raises again, and make those that were held back."""
    return run_override("resume", overrides.resume, path, state, output, lock_timeout)
