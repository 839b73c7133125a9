"""Keep a lock's file descriptor out of forked children, which would otherwise keep the lock after its holder died."""

import os
from functools import cache

_kept_from_children: set[int] = set()


def keep_from_children(descriptor: int) -> None:
    _watch_forks()
    _kept_from_children.add(descriptor)


def forget(descriptor: int) -> None:
    _kept_from_children.discard(descriptor)


def is_kept_from_children(descriptor: int) -> bool:
    """False in a child."""
    return descriptor in _kept_from_children


@cache
def _watch_forks() -> None:
    os.register_at_fork(after_in_child=_release_in_child)


def _release_in_child() -> None:
    # Replaced and not closed, so that the number is not reused while copies of its owners still refer to it.
    null = os.open(os.devnull, os.O_RDWR)
    while _kept_from_children:
        os.dup2(null, _kept_from_children.pop(), inheritable=False)
    os.close(null)
