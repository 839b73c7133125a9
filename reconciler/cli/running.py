"""Run the engine from a command, so that a signal stops it at a safe point and sessions are always closed."""

import asyncio
import signal
import sys
from collections.abc import Awaitable, Callable
from datetime import datetime
from typing import TypeVar

import click

from reconciler.cli.output import emit, progress
from reconciler.engine.control import StopRequest, holder
from reconciler.engine.engine import Engine, running_engine
from reconciler.engine.state.thread import load
from reconciler.model.diagnostics import refusal
from reconciler.model.ledger import Ledger
from reconciler.model.site import Site
from reconciler.state.protocol import Store

T = TypeVar("T")


def until_signalled(work: Callable[[StopRequest], Awaitable[T]], *, finish_step: bool = False) -> T:
    """The first signal asks for a stop. A second gives up on the writes in flight, which are recorded already."""

    async def main() -> T:
        stop, task = StopRequest(), asyncio.current_task()

        def signalled() -> None:
            if stop.asked.is_set() and task:
                task.cancel()
            elif sys.stderr.isatty():
                emit("\nStopping at a safe point. Press Ctrl-C again to stop now.\n", sys.stderr)
            stop.at_once = stop.asked.is_set() or not finish_step
            stop.asked.set()

        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
                asyncio.get_running_loop().add_signal_handler(number, signalled)
        return await work(stop)

    try:
        return asyncio.run(main())
    except asyncio.CancelledError:
        raise refusal(
            "interrupted", "stopped with writes perhaps in flight; the next pass finds out and goes on"
        ) from None


def reading(work: Awaitable[T]) -> T:
    """Run something that changes nothing."""
    return until_signalled(lambda stop: stop.unless_asked(work))


def writing(
    store: Store,
    command: str,
    lock_timeout: float,
    site_for: Callable[[Ledger], Site],
    work: Callable[[Engine], Awaitable[T]],
    at: datetime | None = None,
) -> T:
    """Run something that writes, under the lock."""

    async def with_engine(stop: StopRequest) -> T:
        loaded = load(store)
        async with running_engine(store, stop, site_for(loaded.ledger), loaded, progress, at) as engine:
            return await work(engine)

    with store.lock(holder(command), lock_timeout):
        return until_signalled(with_engine)


def require_terminal(command: str) -> None:
    if not sys.stdin.isatty():
        raise refusal("usage", f"{command} asks before it writes, and there is no terminal to ask on; pass --yes")


def confirm(question: str) -> None:
    if not click.confirm(question, err=True):
        raise refusal("declined", "nothing was changed")
