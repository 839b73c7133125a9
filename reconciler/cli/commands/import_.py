"""`reconciler import`."""

from pathlib import Path

import click

from reconciler.cli.output import emit, show_diagnostics
from reconciler.config.onboarding.import_dps import from_dps
from reconciler.config.onboarding.import_spreadsheet import from_csv
from reconciler.config.onboarding.imported_site import Imported

_FILE = click.Path(path_type=Path, dir_okay=False)


@click.group()
def command() -> None:
    """Print a Topology made from another tool's inventory, and list what could not be carried over."""


@command.command()
@click.argument("file", type=_FILE)
@click.option("--models", type=_FILE, help="DPS's YAML list of device models, for limits and efficiencies.")
def dps(file: Path, models: Path | None) -> int:
    """Import a DPS topology export (JSON)."""
    return _show(from_dps(file, models))


@command.command()
@click.argument("file", type=_FILE)
def csv(file: Path) -> int:
    """Import a spreadsheet with the columns node, rack, model, feeds and bmc, and optionally their limits."""
    return _show(from_csv(file))


def _show(imported: Imported) -> int:
    emit(imported.text)
    show_diagnostics(imported.diagnostics)
    return 0
