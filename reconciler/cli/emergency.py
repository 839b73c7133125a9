"""What `limit`, `pause` and `resume` share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from reconciler.cli import options
from reconciler.cli.output import exit_code, progress, show_plan
from reconciler.cli.running import until_signalled
from reconciler.engine.operations.emergency import EmergencyCommand, override


def overriding(command: Callable[..., Any]) -> Callable[..., Any]:
    waits = "Wait this long for the state to store the order, and for the lock's holder to carry it out."
    return options.path(options.state(options.output()(options.lock_timeout("3m", waits)(command))))


def run_override(asked: EmergencyCommand, path: Path, state: str | None, output: str) -> int:
    with options.opened(state, path) as store:
        reached = until_signalled(lambda stop: override(store, stop, asked, progress))
        show_plan(reached, output, done=True)
    unproven = asked.command == "limit" and (not reached.assessment or reached.assessment.verdict != "compliant")
    return 3 if unproven else exit_code(reached)
