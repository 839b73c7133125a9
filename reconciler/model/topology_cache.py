"""Keep what the planner works out from a site's topology, for as long as the caller keeps the cache."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from reconciler.model.site import Site

T = TypeVar("T")


class TopologyCache:
    """Every Site has one. Sites that are loaded with the same `config.load.Cache` share it."""

    def __init__(self) -> None:
        self._known: dict[tuple[Callable[[Site], Any], bool], tuple[object, list[str], tuple[str, ...], Any]] = {}

    def get(self, site: "Site", work_out: Callable[["Site"], T]) -> T:
        """`work_out` may read only the Topology and DeviceModel documents and the outages. Never change its result."""
        # The engine asks with and without the outages in turn, so both answers are kept.
        known = self._known.get(key := (work_out, bool(site.outages)))
        if not known or known[0] is not site.documents or known[2] != site.outages:
            texts = [text for name, text in site.documents.items() if name.startswith(("Topology/", "DeviceModel/"))]
            found = known[3] if known and known[1:3] == (texts, site.outages) else work_out(site)
            known = self._known[key] = site.documents, texts, site.outages, found
        result: T = known[3]
        return result
