"""`reconciler import`: turn another tool's inventory into a Topology."""

from pathlib import Path

import click

from reconciler.cli import options
from reconciler.cli.output import emit, show_diagnostics
from reconciler.config.onboarding.import_dps import from_dps
from reconciler.config.onboarding.import_spreadsheet import from_csv
from reconciler.config.onboarding.imported_site import ImportResult

_FILE = click.Path(path_type=Path, dir_okay=False)


@click.group()
def command() -> None:
    """Print a Topology made from another tool's inventory, and list what could not be carried over."""


@command.command(epilog=options.example("import dps topology.json --models devices.yaml > site/topology.yaml"))
@click.argument("file", type=_FILE, help="The topology that DPS exported, in JSON.")
@click.option("--models", type=_FILE, help="DPS's YAML list of device models, for limits and efficiencies.")
def dps(file: Path, models: Path | None) -> int:
    """Print a Topology made from an export of NVIDIA's Dynamic Power Software (DPS)."""
    return _show(from_dps(file, models))


@command.command(epilog=options.example("import csv nodes.csv > site/topology.yaml"))
@click.argument("file", type=_FILE, help="Its columns are node, rack, model, feeds and bmc, and optionally limits.")
def csv(file: Path) -> int:
    """Print a Topology made from a spreadsheet, saved as CSV, that has a row for each node."""
    return _show(from_csv(file))


def _show(imported: ImportResult) -> int:
    emit(imported.text)
    show_diagnostics(imported.diagnostics)
    return 0
