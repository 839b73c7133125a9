"""`reconciler quota`."""

from dataclasses import replace
from datetime import datetime
from pathlib import Path

import click

from reconciler.cli import options
from reconciler.cli.output import colour, emit
from reconciler.cli.running import reading
from reconciler.engine.control import clock
from reconciler.engine.operations.inspect import with_usage
from reconciler.model.diagnostics import Diagnostic
from reconciler.model.observed import Observed
from reconciler.model.plan import Plan
from reconciler.planner.report.status import status
from reconciler.render.json import quota_json
from reconciler.render.markdown.plan import quota_markdown
from reconciler.render.text.plan import quota_text


@click.command()
@options.path
@options.state
@options.output()
@options.offline
@options.ref
@options.at
def command(path: Path, state: str | None, output: str, offline: bool, ref: str | None, at: datetime | None) -> int:
    """Show guaranteed, used and borrowed GPUs for each tenant and type, what is waiting, and the next expiry."""
    now = at or clock()
    site = options.load_site(path, ref, now)
    with options.opened(state, path) as store:
        whole = status(site, store.load(), Observed(), now)
    ours = replace(whole, diagnostics=[found for found in whole.diagnostics if _about_quota(found, whole)])
    report = ours if offline else reading(with_usage(ours))
    if output == "text":
        emit(quota_text(report, colour=colour()))
    else:
        emit(quota_json(report) if output == "json" else quota_markdown(report))
    return 3 if any(found.severity == "error" for found in report.diagnostics[len(ours.diagnostics) :]) else 0


def _about_quota(diagnostic: Diagnostic, report: Plan) -> bool:
    if diagnostic.code == "rejected":
        return report.groups[diagnostic.subject].tenant is not None
    return diagnostic.code in ("waiting", "denied", "expiring", "not-applied")
