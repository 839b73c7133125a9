"""Reuse what was worked out from documents that have not changed."""

from collections.abc import Callable
from functools import wraps
from typing import TypeVar

from reconciler.model.site import Site

T = TypeVar("T")


def by_documents(*kinds: str) -> Callable[[Callable[[Site], T]], Callable[[Site], T]]:
    """Remember the last result of a function that reads only these kinds. Callers must not change that result."""
    prefixes = tuple(f"{kind}/" for kind in kinds)

    def decorate(work_out: Callable[[Site], T]) -> Callable[[Site], T]:
        last: tuple[Site, list[str], T] | None = None

        @wraps(work_out)
        def remembered(site: Site) -> T:
            nonlocal last
            known = last
            if known and known[0] is site:
                return known[2]
            texts = [text for key, text in site.documents.items() if key.startswith(prefixes)]
            result = known[2] if known and known[1] == texts else work_out(site)
            last = site, texts, result
            return result

        return remembered

    return decorate
