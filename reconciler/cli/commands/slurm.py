"""`reconciler slurm prolog` and `reconciler slurm epilog`."""

import os
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import Literal, TypeVar

import click

from reconciler.cli import options
from reconciler.cli.output import emit, show_diagnostics
from reconciler.engine.control import StopRequest, clock
from reconciler.engine.operations.job_hooks.hooks import Hook
from reconciler.model.diagnostics import Diagnostic, Refusal, error, info
from reconciler.model.documents.settings import SlurmSettings
from reconciler.model.units import format_duration
from reconciler.schedulers.slurm.hook_deadline import Deadline
from reconciler.schedulers.slurm.hook_environment import job_id_of, job_of, restarts_of

T = TypeVar("T")

_timeout = click.option(
    "--timeout", type=options.DURATION, help="End within this time. Default: the Site's slurm.timeout, else 60s."
)


@click.group()
def command() -> None:
    """The hooks that give each Slurm job a group: PrologSlurmctld and EpilogSlurmctld.

    They enforce the config last applied. PATH is read only while the ledger is empty or out of reach.
    """


@command.command()
@options.path
@options.state
@_timeout
@click.option(
    "--on-failure",
    type=click.Choice(["start", "requeue"]),
    help="Exit 0 and let the job start at its present caps, or exit 1. Default: the Site's slurm.onFailure.",
)
def prolog(path: Path, state: str | None, timeout: float | None, on_failure: str | None) -> int:
    """Give the job in SLURM_JOB_ID a group on the nodes in SLURM_JOB_NODELIST."""
    return _Run("prolog", timeout, on_failure).to_the_end(path, state)


@command.command()
@options.path
@options.state
@_timeout
def epilog(path: Path, state: str | None, timeout: float | None) -> int:
    """Release the group of the job in SLURM_JOB_ID, and give its power back."""
    return _Run("epilog", timeout, "start").to_the_end(path, state)


class _Run:
    """However a hook fails, even by a bug, the site's setting decides what becomes of the job."""

    def __init__(self, kind: Literal["prolog", "epilog"], timeout: float | None, on_failure: str | None) -> None:
        if timeout == 0:
            raise click.BadParameter("expected a duration above zero", param_hint="--timeout")
        self._kind, self._timeout, self._on_failure = kind, timeout, on_failure
        self._deadline = Deadline(timeout or SlurmSettings.model_construct().timeout, self._give_up)

    def to_the_end(self, path: Path, state: str | None) -> int:
        try:
            with options.opened(state, path) as store:
                hook = Hook(self._kind, store, path, options.load_site, self._deadline, _until_signalled)
                try:
                    done = self._carry_out(hook)
                finally:
                    _say(hook.notes)
            with suppress(OSError):
                emit(done + "\n")
            return 0
        except Refusal as refused:
            causes = list(refused.diagnostics)
        except Exception as bug:
            causes = [error("internal", f"{type(bug).__name__}: {bug}")]
        finally:
            self._deadline.cancel()
        return self._failed([*causes, *[self._out_of_time()] * (not self._deadline.to_stop)])

    def _carry_out(self, hook: Hook) -> str:
        settings = hook.settings()
        self._on_failure = self._on_failure or settings.on_failure
        self._deadline.change(self._timeout or settings.timeout)
        job_id = job_id_of(os.environ)
        if self._kind == "epilog":
            return hook.epilog(job_id, restarts_of(os.environ))
        try:
            return hook.prolog(job_id, job_of(os.environ, clock()), settings)
        except Exception:
            if self._on_failure == "requeue":
                with suppress(Refusal):  # Slurm runs the epilog after a prolog that failed, and that tries again.
                    hook.withdraw(job_id)
            raise

    def _failed(self, causes: list[Diagnostic]) -> int:
        job = f"job {os.environ.get('SLURM_JOB_ID', '')[:20]}".strip()
        if self._kind == "epilog":
            outcome = f"the power of {job} may be held until a later pass"
        elif self._on_failure == "requeue":
            outcome = f"{job} does not start: onFailure is requeue"
        else:
            outcome = f"{job} starts at its present caps"
        _say([*causes, info(f"slurm-{self._kind}", outcome)])
        return int(self._on_failure == "requeue")

    def _out_of_time(self) -> Diagnostic:
        return error("timeout", f"the {self._kind} timed out: its timeout is {format_duration(self._deadline.seconds)}")

    def _give_up(self) -> None:
        """As safe as a kill: every raise was recorded before it was sent, and the lock dies with the process."""
        try:
            self._failed([self._out_of_time()])
        finally:
            os._exit(int(self._on_failure == "requeue"))


def _say(diagnostics: list[Diagnostic]) -> None:
    """A log that cannot be written, as on a full disk, must not change the exit code."""
    if diagnostics and sys.stderr:
        with suppress(OSError):
            show_diagnostics(diagnostics)


def _until_signalled(work: Callable[[StopRequest], Awaitable[T]]) -> T:
    from reconciler.cli.running import until_signalled

    return until_signalled(work)
