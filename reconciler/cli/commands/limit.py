"""`reconciler limit`."""

from pathlib import Path

import click

from reconciler.cli import options
from reconciler.cli.emergency import overriding, run_override
from reconciler.engine.operations import emergency
from reconciler.engine.operations.emergency import EmergencyCommand


@click.command()
@click.argument("element")
@click.argument("watts", required=False)
@overriding
@click.option("--for", "duration", type=options.DURATION, help="How long the limit holds, such as 2h.")
@click.option("--reason", help="Shown in every plan and status.")
@click.option("--clear", is_flag=True, help="End the element's hold, and any excursion, now. Takes no WATTS.")
def command(
    element: str,
    watts: str | None,
    path: Path,
    state: str | None,
    output: str,
    lock_timeout: float,
    duration: float | None,
    reason: str | None,
    clear: bool,
) -> int:
    """Hold ELEMENT under WATTS at once, without git, by the config last applied.

    It exits 0 only once it has seen that the limit is met. PATH is read only where the state cannot be.
    """
    if clear:
        if duration is not None or (watts and (path != Path() or not Path(watts).is_dir())):
            raise click.UsageError("--clear takes neither WATTS nor --for.")
        return run_override(
            EmergencyCommand("limit", emergency.clear(element), lock_timeout), Path(watts or path), state, output
        )
    if not (watts and duration and reason and reason.strip()):
        raise click.UsageError("expected WATTS, a --for above zero, and a --reason; or --clear.")
    limit = options.WATTS.convert(watts, None, None)
    if not isinstance(limit, int | float) or limit <= 0:
        raise click.UsageError("expected a limit above zero; to end a hold, use --clear.")
    hold = emergency.hold(element, limit, duration, reason)
    return run_override(
        EmergencyCommand("limit", hold, lock_timeout, lambda: options.load_site(path, ask_git=False)),
        path,
        state,
        output,
    )
