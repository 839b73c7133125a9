"""`reconciler validate`: check a config without contacting anything."""

from datetime import datetime
from pathlib import Path

import click

from reconciler.cli import options
from reconciler.cli.output import annotate, emit, show_diagnostics
from reconciler.model.diagnostics import Refusal


@click.command()
@options.path
@options.state
@options.ref
@options.at
@options.output()
def command(path: Path, state: str | None, ref: str | None, at: datetime | None, output: str) -> int:
    """Check the config, and report every error with its file and line. Contacts no device."""
    site = options.load_site(path, ref, at, ask_git=output == "json")
    if any(group.spec.policy_bundle is None for group in site.groups.values()):
        from reconciler.planner.inputs.group_records import inherited_bundle_errors, records_for

        with options.open_state(state, path) as store:
            if errors := inherited_bundle_errors(site, records_for(site, store.load())):
                raise Refusal([*errors, *site.warnings])
    if output == "json":
        from reconciler.render.json import validation_json

        emit(validation_json(site, site.warnings))
    else:
        if site.warnings:
            show_diagnostics(site.warnings)
        counts = {
            "document": len(site.documents),
            "node": len(site.nodes),
            "GPU": site.gpu_count,
            "group": len(site.groups),
        }
        emit(f"The config is valid: {', '.join(f'{n:,} {noun}' + 's' * (n != 1) for noun, n in counts.items())}.\n")
    annotate(site.warnings)
    return 0
