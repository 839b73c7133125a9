"""`reconciler slurm prolog` and `epilog`: give a Slurm job its power when it starts, and take it back after."""

import os
import sys
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeVar

import click

from reconciler.cli import options
from reconciler.cli.output import emit, show_diagnostics
from reconciler.engine.operations.job_hooks.hooks import Hook
from reconciler.model.diagnostics import Diagnostic, Refusal, error, info
from reconciler.model.units import format_duration
from reconciler.schedulers.slurm.hook_deadline import Deadline
from reconciler.schedulers.slurm.hook_environment import job_id_of, job_of, restarts_of
from reconciler.schedulers.slurm.hook_settings import HookSettings
from reconciler.state.open import open_database

if TYPE_CHECKING:
    from reconciler.engine.control import StopRequest

T = TypeVar("T")

_timeout = click.option(
    "--timeout", type=options.DURATION, help="End within this time. Default: the Site's slurm.timeout, else 60s."
)


@click.group()
def command() -> None:
    """Give each Slurm job its power. Run these from PrologSlurmctld and EpilogSlurmctld in slurm.conf.

    They use the config last applied, and read the one in PATH only if the ledger is empty or unreachable.
    """


@command.command()
@options.path
@options.state
@_timeout
@click.option(
    "--on-failure",
    type=click.Choice(["start", "requeue"]),
    help="If it fails: start the job at its present caps (exit 0), or requeue it (exit 1). Default: slurm.onFailure.",
)
def prolog(path: Path, state: str | None, timeout: float | None, on_failure: str | None) -> int:
    """Create a group for the job in SLURM_JOB_ID, and set the caps of the nodes in SLURM_JOB_NODELIST."""
    return _HookRun("prolog", timeout, on_failure).run(path, state)


@command.command()
@options.path
@options.state
@_timeout
def epilog(path: Path, state: str | None, timeout: float | None) -> int:
    """Release the group of the job in SLURM_JOB_ID, and give its power back."""
    return _HookRun("epilog", timeout, "start").run(path, state)


class _HookRun:
    """One run of a hook. However it fails, even by a bug, `onFailure` decides whether the job starts."""

    def __init__(self, kind: Literal["prolog", "epilog"], timeout: float | None, on_failure: str | None) -> None:
        if timeout == 0:
            raise click.BadParameter("expected a duration above zero", param_hint="--timeout")
        self._kind, self._timeout, self._on_failure = kind, timeout, on_failure
        self._deadline = Deadline(timeout or HookSettings().timeout, self._give_up)

    def run(self, path: Path, state: str | None) -> int:
        try:
            with closing(open_database(options.state_location(state, path))) as database:
                hook = Hook(
                    self._kind, database, partial(options.load_site, path), self._deadline, _run_until_signalled
                )
                try:
                    done = self._call_hook(hook)
                finally:
                    _log(hook.notes)
            with suppress(OSError):
                emit(done + "\n")
            return 0
        except Refusal as refused:
            causes = list(refused.diagnostics)
        except Exception as bug:
            causes = [error("internal", f"{type(bug).__name__}: {bug}")]
        finally:
            self._deadline.cancel()
        return self._report_failure(causes if self._deadline.to_stop else [*causes, self._timeout_error()])

    def _call_hook(self, hook: Hook) -> str:
        settings = hook.settings
        self._on_failure = self._on_failure or settings.on_failure
        self._deadline.change(self._timeout or settings.timeout)
        job_id = job_id_of(os.environ)
        if self._kind == "epilog":
            return hook.epilog(job_id, restarts_of(os.environ))
        try:
            return hook.prolog(job_id, job_of(os.environ, datetime.now(UTC)))
        except Exception:
            if self._on_failure == "requeue":
                with suppress(Refusal):  # Slurm runs the epilog after a prolog that failed, and that tries again.
                    hook.withdraw(job_id)
            raise

    def _report_failure(self, causes: list[Diagnostic]) -> int:
        job = f"job {os.environ.get('SLURM_JOB_ID', '')[:20]}".strip()
        if self._kind == "epilog":
            outcome = f"{job} may keep its power until a later pass sees that it has ended"
        elif self._on_failure == "requeue":
            outcome = f"{job} does not start: onFailure is requeue"
        else:
            outcome = f"{job} starts at its present caps"
        _log([*causes, info(f"slurm-{self._kind}", outcome)])
        return int(self._on_failure == "requeue")

    def _timeout_error(self) -> Diagnostic:
        return error("timeout", f"the {self._kind} timed out: its timeout is {format_duration(self._deadline.seconds)}")

    def _give_up(self) -> None:
        """Exiting here is safe: every raise was recorded before it was sent, and exiting frees the lock."""
        try:
            self._report_failure([self._timeout_error()])
        finally:
            os._exit(int(self._on_failure == "requeue"))


def _log(diagnostics: list[Diagnostic]) -> None:
    """A log that cannot be written, as on a full disk, must not change the exit code."""
    if diagnostics and sys.stderr:
        with suppress(OSError):
            show_diagnostics(diagnostics)


def _run_until_signalled(work: Callable[["StopRequest"], Awaitable[T]]) -> T:
    """Imported late, so that a hook whose work another process does never loads the engine."""
    from reconciler.cli.running import run_until_signalled

    return run_until_signalled(work)
