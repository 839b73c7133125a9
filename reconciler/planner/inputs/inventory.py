"""The config's facts about each GPU and CPU, such as its range and its driver, as arrays."""

from dataclasses import dataclass

import numpy as np

from reconciler.model.layout import Ints, Layout, Mask
from reconciler.model.site import Site


@dataclass(frozen=True, eq=False)
class SiteInventory:
    layout: Layout
    kinds: list[tuple[str, str]]
    """The distinct pairs of model and topology, which is all that a policy needs to know of a node."""
    kind_of: list[int]
    """For each node."""
    minimum: Ints
    maximum: Ints
    offline: Mask
    uncappable: Mask
    """Counted at hardware maximum: nodes with `driver: none`, and CPUs behind a driver that cannot cap them."""
    real: Mask
    real_slot_counts: dict[str, int]
    """By node with a real driver: its GPUs and CPUs together."""

    def spread(self, gpu: list[int], cpu: list[int]) -> Ints:
        """One value for each slot, from a GPU's and a CPU's for each kind of node."""
        return _spread(self.layout, self.kind_of, gpu, cpu)


def _spread(layout: Layout, kind_of: list[int], gpu: list[int], cpu: list[int]) -> Ints:
    kind = np.array(kind_of, dtype=np.int64)[layout.node_of]
    return np.where(layout.is_cpu, np.array(cpu, dtype=np.int64)[kind], np.array(gpu, dtype=np.int64)[kind])


def inventory_of(site: Site) -> SiteInventory:
    return site.cache.get(site, _build)


def _build(site: Site) -> SiteInventory:
    layout, nodes = site.layout, site.nodes.values()
    kinds: dict[tuple[str, str], int] = {}
    kind_of = [kinds.setdefault((node.model, node.topology), len(kinds)) for node in nodes]
    gpus = [site.models[model].gpus for model, _ in kinds]
    cpus = [site.models[model].cpus or site.models[model].gpus for model, _ in kinds]
    offline = np.array([node.offline for node in nodes], dtype=bool)[layout.node_of]
    drivers = [node.driver for node in nodes]
    none = np.array([driver.type == "none" for driver in drivers], dtype=bool)[layout.node_of]
    gpus_only = np.array([not driver.can_cap_cpus for driver in drivers], dtype=bool)[layout.node_of]
    return SiteInventory(
        layout=layout,
        kinds=list(kinds),
        kind_of=kind_of,
        minimum=_spread(layout, kind_of, [chips.min for chips in gpus], [chips.min for chips in cpus]),
        maximum=_spread(layout, kind_of, [chips.max for chips in gpus], [chips.max for chips in cpus]),
        offline=offline,
        uncappable=(none | gpus_only & layout.is_cpu) & ~offline,
        real=np.array([driver.real for driver in drivers], dtype=bool)[layout.node_of],
        real_slot_counts={
            name: gpus + cpus
            for name, gpus, cpus, driver in zip(layout.nodes, layout.gpus, layout.cpus, drivers, strict=True)
            if driver.real
        },
    )
