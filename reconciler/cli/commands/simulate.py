"""`reconciler simulate`."""

from datetime import datetime
from pathlib import Path

import click

from reconciler.cli import options
from reconciler.cli.output import colour, emit
from reconciler.engine.control import clock
from reconciler.model.diagnostics import refusal
from reconciler.render.html.replay_report import replay_page
from reconciler.render.replay_summary import replay_json, replay_text
from reconciler.simulation.bmc.trace import read_trace
from reconciler.simulation.replay.replay import ReplaySettings, simulate

FASTEST = 1_000_000


@click.command()
@options.path
@options.state
@click.option("--output", "-o", type=click.Choice(["text", "json"]), default="text", help="The form of the summary.")
@click.option("--from", "start", type=options.TIME, help="When the span begins. Default: now.")
@click.option("--to", "end", type=options.TIME, required=True, help="When it ends.")
@click.option("--step", type=options.DURATION, default="1m", show_default=True, help="The time between passes.")
@click.option("--trace", type=click.Path(path_type=Path), metavar="FILE", help="A CSV of one GPU's demand.")
@click.option("--speed", type=float, metavar="N", help="Play the trace N times as fast. Default: 1.")
@click.option("--out", type=click.Path(dir_okay=False, path_type=Path), required=True, help="Write the report here.")
@options.ref
def command(
    path: Path,
    state: str | None,
    output: str,
    start: datetime | None,
    end: datetime,
    step: float,
    trace: Path | None,
    speed: float | None,
    out: Path,
    ref: str | None,
) -> int:
    """Replay the config in PATH on a virtual clock, as an HTML report. Contacts no device and changes no state."""
    start = start or clock()
    if end <= start:
        raise click.UsageError("--to must be after --from, which by default is now.")
    if step < 0.001:
        raise click.UsageError("--step must be at least 1ms.")
    if speed is not None and not (trace and 0 < speed <= FASTEST):
        raise click.UsageError(f"--speed needs --trace, and a number above zero and at most {FASTEST}.")
    if not out.parent.is_dir():
        raise refusal("report-file", f"cannot write the report to {out}: there is no folder {out.parent}")
    script = ReplaySettings(start, end, step, read_trace(trace) if trace else None, speed or 1)
    site = options.load_site(path, ref, start)
    with options.opened(state, path) as store:
        ledger = store.load()
    rehearsal = simulate(site, ledger, script)
    try:
        out.write_text(replay_page(rehearsal), encoding="utf-8")
    except OSError as problem:
        raise refusal("report-file", f"cannot write the report to {out}: {problem.strerror}") from None
    report = str(out)
    emit(replay_json(rehearsal, report) if output == "json" else replay_text(rehearsal, report, colour=colour()))
    return 0 if rehearsal.compliant else 3
