"""Make every call on the ledger from one background thread, in the order asked."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack
from math import inf
from queue import SimpleQueue
from threading import Thread
from time import monotonic
from typing import Any, NamedTuple, TypeVar

from reconciler.model.diagnostics import Refusal
from reconciler.model.inbox import Inbox
from reconciler.model.ledger import Ledger
from reconciler.state.database import Locked
from reconciler.state.protocol import Store

T = TypeVar("T")


class StateProblem(Refusal):
    """The state cannot be read or written, or its lock was lost."""


class LoadedState(NamedTuple):
    ledger: Ledger
    inbox: Inbox
    """From just before the ledger, which has these messages applied."""
    locked: bool = False
    other_holder: str = ""
    """Who else has the lock, and since when."""
    began: float = -inf
    """On the monotonic clock. A message stored later may be in neither the inbox nor the ledger."""


def load(store: Store) -> LoadedState:
    began, inbox = monotonic(), store.inbox()
    return LoadedState(store.load(), inbox, began=began)


class StateThread:
    """The thread does not keep the process from exiting. A commit that is cut off is one that never happened."""

    def __init__(self, store: Store, on_answer: Callable[[], None]) -> None:
        self.store, self._on_answer = store, on_answer
        self._calls: SimpleQueue[tuple[Callable[[Store], Any], Future[Any]] | None] = SimpleQueue()
        self._lock = ExitStack()
        Thread(target=self._serve, name="state", daemon=True).start()

    def submit(self, call: Callable[[Store], T]) -> asyncio.Future[T]:
        """The call is made whether or not anyone waits for it. A Refusal from it comes as a StateProblem."""
        answer: Future[T] = Future()
        answer.set_running_or_notify_cancel()
        self._calls.put((call, answer))
        future = asyncio.wrap_future(answer)
        future.add_done_callback(self._answered)
        return future

    def load(self) -> asyncio.Future[LoadedState]:
        return self.submit(lambda store: load(store)._replace(other_holder=store.holder()))

    def try_lock(self, holder: str, *, prove_writable: bool) -> asyncio.Future[LoadedState]:
        """Take the lock if it is free, and load the ledger either way."""

        def try_lock(store: Store) -> LoadedState:
            with ExitStack() as stack:
                try:
                    stack.enter_context(store.lock(holder))
                except Locked as locked:
                    return load(store)._replace(other_holder=locked.holder or "another process")
                if prove_writable:
                    store.prove_writable()
                loaded = load(store)._replace(locked=True)
                self._lock = stack.pop_all()
            return loaded

        return self.submit(try_lock)

    def unlock(self) -> asyncio.Future[None]:
        """Release what `try_lock` took, once the commits asked for so far are made."""
        return self.submit(lambda _: self._lock.close())

    def close(self) -> None:
        self._calls.put(None)

    def _answered(self, future: asyncio.Future[Any]) -> None:
        if not future.cancelled():
            future.exception()  # So that asyncio does not complain of a failure that nobody needed to hear of.
        self._on_answer()

    def _serve(self) -> None:
        while asked := self._calls.get():
            call, answer = asked
            try:
                answer.set_result(call(self.store))
            except Refusal as refused:
                answer.set_exception(StateProblem(refused.diagnostics))
            except Exception as bug:
                answer.set_exception(bug)
