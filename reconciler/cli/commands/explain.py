"""`reconciler explain`."""

from datetime import datetime
from pathlib import Path

import click

from reconciler.cli import options
from reconciler.cli.output import colour, emit, progress
from reconciler.cli.running import reading
from reconciler.engine.control import clock
from reconciler.engine.operations.inspect import observe
from reconciler.engine.passes.decide.preview import would_adopt
from reconciler.model.observed import Observed
from reconciler.planner.adopt import adopt
from reconciler.planner.explain.explainer import explain
from reconciler.render.json import explanation_json
from reconciler.render.markdown.plan import explanation_markdown
from reconciler.render.text.explain import explanation_text


@click.command()
@click.argument("name")
@options.path
@options.state
@options.output()
@options.offline
@options.ref
@options.at
def command(
    name: str, path: Path, state: str | None, output: str, offline: bool, ref: str | None, at: datetime | None
) -> int:
    """Say why the node, group or element NAME has the power it has: policies, request, floor, and what binds.

    It tells of the state that `apply` would reach. Where a node and a group share a name, write group/NAME.
    """
    now = at or clock()
    site = options.load_site(path, ref, now)
    with options.opened(state, path) as store:
        ledger = store.load()
        observed = Observed() if offline else reading(observe(site, store, ledger, progress))
    if would_adopt(site, ledger):
        ledger = adopt(site, ledger, observed, now)
    explanation = explain(site, ledger, observed, now, name)
    if output == "text":
        emit(explanation_text(explanation, colour=colour()))
    else:
        emit(explanation_json(explanation) if output == "json" else explanation_markdown(explanation))
    return 0
