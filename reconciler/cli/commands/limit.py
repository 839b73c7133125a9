"""`reconciler limit`: put a temporary limit (a hold) on an element, or end one."""

from pathlib import Path

import click

from reconciler.cli import options
from reconciler.cli.emergency import emergency_options, run_emergency_command
from reconciler.engine.operations import emergency
from reconciler.engine.operations.emergency import EmergencyCommand


@click.command(
    epilog=options.example("limit rack-a 30kW --for 2h --reason 'a chiller tripped'", "limit rack-a --clear")
)
@click.argument("element", help="An element of the topology, such as a rack or a feed.")
@click.argument("watts", required=False, help="The most that it may draw, such as 30kW. A bare number is watts.")
@emergency_options
@click.option("--for", "duration", type=options.DURATION, help="How long, such as 2h; a bare 2 is seconds. Required.")
@click.option("--reason", help="Why. It is shown in every plan and status. Required.")
@click.option(
    "--measured", is_flag=True, help="Limit what its meter reads, not its caps. Without `watch`, cuts by caps."
)
@click.option("--clear", is_flag=True, help="Instead, end this limit now, and any that a high meter reading caused.")
def command(
    element: str,
    watts: str | None,
    path: Path,
    state: str | None,
    output: str,
    lock_timeout: float,
    duration: float | None,
    reason: str | None,
    measured: bool,
    clear: bool,
) -> int:
    """Lower caps at once to keep ELEMENT under WATTS for a while, without a commit.

    Exits 0 only once the devices show that the limit is met. It uses the config last applied, and reads the one in
    PATH only if the state is unreadable.
    """
    if clear:
        if duration is not None or measured or (watts and (path != Path() or not Path(watts).is_dir())):
            raise click.UsageError("--clear takes neither WATTS nor --for, and no --measured.")
        order = EmergencyCommand("limit", emergency.clear(element), lock_timeout)
        return run_emergency_command(order, Path(watts or path), state, output)  # Without WATTS, PATH comes second.
    if not (watts and duration and reason and reason.strip()):
        needed = "a limit needs WATTS, a --for above zero and a --reason, as in: 30kW --for 2h --reason 'a fault'"
        raise click.UsageError(f"{needed}. To end one, use --clear.")
    limit = options.WATTS.convert(watts, None, None)
    if not isinstance(limit, int | float) or limit <= 0:
        raise click.UsageError("WATTS must be above zero. To end a limit, use --clear.")
    hold = emergency.hold(element, limit, duration, reason, measured=measured)
    order = EmergencyCommand("limit", hold, lock_timeout, lambda: options.load_site(path, ask_git=False))
    return run_emergency_command(order, path, state, output)
