"""What `limit`, `pause` and `resume` share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from reconciler.cli import options
from reconciler.cli.output import exit_code, show_plan
from reconciler.cli.running import writing
from reconciler.engine.operations.overrides import Edit, override
from reconciler.model.diagnostics import refusal


def overriding(command: Callable[..., Any]) -> Callable[..., Any]:
    # Longer than a pass that waits on a hung write, since these must not fail for want of the lock.
    return options.path(options.state(options.output()(options.lock_timeout("3m")(command))))


def run_override(name: str, edit: Edit, path: Path, state: str | None, output: str, lock_timeout: float) -> int:
    with options.opened(state, path) as store:
        if not store.load().documents:
            raise refusal(
                "empty-ledger", f"nothing has been applied to {store.location}; check --state, or apply first"
            )
        reached = writing(store, name, lock_timeout, lambda engine: override(engine, name, edit))
    show_plan(reached, output, done=True)
    return exit_code(reached)
