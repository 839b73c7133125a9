"""What the nodes offer to placements and allocations."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from reconciler.model.documents.group import Placement
from reconciler.model.site import Node, Site


class Offer(NamedTuple):
    """One resource of one kind of node."""

    flavor: str
    resource: str
    amount: int
    model: str
    topology: str


@dataclass(eq=False)
class Offers:
    """Offline nodes count: they are expected back."""

    site: Site
    _selected: dict[frozenset[tuple[str, str]], list[Offer]] = field(default_factory=dict)

    @cached_property
    def totals(self) -> Counter[tuple[str, str]]:
        """By flavor and resource."""
        totals = Counter[tuple[str, str]]()
        for offer, nodes in self._nodes.items():
            totals[offer.flavor, offer.resource] += offer.amount * len(nodes)
        return totals

    @cached_property
    def flavors(self) -> list[str]:
        """Those of every model, whether or not a node has it."""
        return sorted({model.flavor for model in self.site.models.values()})

    @cached_property
    def labelled(self) -> dict[str, dict[str, set[str]]]:
        """Label key, then value, then the nodes."""
        labelled: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
        for node in self.site.nodes.values():
            for key, value in node.labels.items():
                labelled[key][value].add(node.name)
        return {key: dict(values) for key, values in labelled.items()}

    def of_type(self, placement: Placement) -> list[Offer]:
        return [offer for offer in self._nodes if offer[:2] == (placement.flavor, placement.resource)]

    def selected(self, placement: Placement) -> list[Offer]:
        """Those of its type, on the nodes that its selector matches."""
        if not placement.selector:
            return self.of_type(placement)
        labels = frozenset(placement.selector.items())
        if labels not in self._selected:
            sets = sorted((self.labelled.get(key, {}).get(value, set()) for key, value in labels), key=len)
            matching = sets[0].intersection(*sets[1:])
            self._selected[labels] = [offer for offer, nodes in self._nodes.items() if not nodes.isdisjoint(matching)]
        return [offer for offer in self._selected[labels] if offer[:2] == (placement.flavor, placement.resource)]

    @cached_property
    def _nodes(self) -> dict[Offer, set[str]]:
        nodes: dict[Offer, set[str]] = defaultdict(set)
        for node in self.site.nodes.values():
            for offer in self._offers(node):
                nodes[offer].add(node.name)
        return nodes

    def _offers(self, node: Node) -> Iterator[Offer]:
        model = self.site.models.get(node.model)
        if model and model.gpus.count:
            for resource, count in node.resources_per_gpu.items():
                yield Offer(model.flavor, resource, count * model.gpus.count, node.model, node.topology)
