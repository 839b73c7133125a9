"""Keep a lock's file descriptor out of forked children, which would otherwise keep the lock after its holder died."""

import os
from functools import cache

_withheld: set[int] = set()


def withhold(descriptor: int) -> None:
    _watch_forks()
    _withheld.add(descriptor)


def forget(descriptor: int) -> None:
    _withheld.discard(descriptor)


def is_withheld(descriptor: int) -> bool:
    """False in a child."""
    return descriptor in _withheld


@cache
def _watch_forks() -> None:
    os.register_at_fork(after_in_child=_let_go)


def _let_go() -> None:
    # Replaced and not closed, so that the number is not reused while copies of its owners still refer to it.
    null = os.open(os.devnull, os.O_RDWR)
    while _withheld:
        os.dup2(null, _withheld.pop(), inheritable=False)
    os.close(null)
