"""Keep what the planner works out from a site's topology, for as long as the caller keeps the cache."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from reconciler.model.site import Site

T = TypeVar("T")


class TopologyCache:
    """Every Site has one. Sites that are loaded with the same `config.load.Cache` share it."""

    def __init__(self) -> None:
        self._known: dict[Callable[[Site], Any], tuple[Mapping[str, str], list[str], Any]] = {}

    def get(self, site: "Site", work_out: Callable[["Site"], T]) -> T:
        """`work_out` may read only the Topology and DeviceModel documents, and nobody may change its result."""
        known = self._known.get(work_out)
        if not known or known[0] is not site.documents:
            texts = [text for key, text in site.documents.items() if key.startswith(("Topology/", "DeviceModel/"))]
            known = site.documents, texts, known[2] if known and known[1] == texts else work_out(site)
            self._known[work_out] = known
        result: T = known[2]
        return result
