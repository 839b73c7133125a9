"""Merge the Topology documents into one graph of elements and nodes."""

from collections.abc import Mapping
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from reconciler.config.checks.findings import Findings, where
from reconciler.config.checks.unchecked_config import UncheckedConfig
from reconciler.config.reading.raw_document import UNKNOWN, RawDocument
from reconciler.model.documents.envelope import TopologyDocument
from reconciler.model.documents.topology import Element
from reconciler.model.names import MAX_NAMES, fold
from reconciler.model.secrets import show_value
from reconciler.model.site import Node

_Places = dict[str, tuple[RawDocument, int]]


class MergedTopology(NamedTuple):
    elements: dict[str, Element]
    """Parents before their children."""
    nodes: dict[str, Node]
    survive_loss_of: tuple[str, ...]


def merge_topologies(config: UncheckedConfig, models: Mapping[str, object], found: Findings) -> MergedTopology:
    elements, places = _elements(config, found)
    lost: set[str] = set()
    for entry, document in config.each(TopologyDocument):
        found.dangling(entry, ("spec", "surviveLossOf"), document.spec.survive_loss_of, "element", elements)
        lost.update(document.spec.survive_loss_of)
        for index, element in enumerate(document.spec.elements):
            found.dangling(entry, ("spec", "elements", index, "parents"), element.parents, "element", elements)
    nodes = _nodes(config, places, models, found)
    return MergedTopology(_parents_first(elements, places, found), nodes, tuple(sorted(lost)))


def _elements(config: UncheckedConfig, found: Findings) -> tuple[dict[str, Element], _Places]:
    elements: dict[str, Element] = {}
    places: _Places = {}
    for entry, document in config.each(TopologyDocument):
        for index, element in enumerate(document.spec.elements):
            if element.name == UNKNOWN and entry.flaws:
                continue
            if element.name not in elements:
                elements[element.name], places[element.name] = element, (entry, index)
            elif config.counts(entry):
                other, at = places[element.name]
                message = f"is {element.name}, a duplicate of the element in {where(other, ('spec', 'elements', at))}"
                found.error(entry, ("spec", "elements", index, "name"), "duplicate", f"{message}; expected each once")
    return dict(sorted(elements.items())), places


def _nodes(
    config: UncheckedConfig, elements: _Places, models: Mapping[str, object], found: Findings
) -> dict[str, Node]:
    nodes: dict[str, Node] = {}
    places: _Places = {}
    for entry, document in config.each(TopologyDocument):
        for index, alike in enumerate(document.spec.nodes):
            if alike.model not in models:
                found.dangling(entry, ("spec", "nodes", index, "model"), [alike.model], "DeviceModel", models)
            for parent in alike.parents:
                if parent not in elements:
                    found.dangling(entry, ("spec", "nodes", index, "parents"), alike.parents, "element", elements)
                    break
            if len(nodes) + len(alike.names) > MAX_NAMES:
                message = f"brings the site above the limit of {MAX_NAMES:,} nodes"
                found.error(entry, ("spec", "nodes", index, "names"), "too-large", message)
                found.lost.append("")
                return nodes
            taken, place = [], (entry, index)
            rest = alike.model, entry.name, alike.driver, alike.parents, alike.labels, alike.mig, alike.offline
            for name in alike.names:
                if name in nodes or name in elements:
                    taken.append(name)
                if name not in nodes:
                    nodes[name], places[name] = Node(name, *rest), place
            if taken and config.counts(entry):
                what, (other, at) = (
                    ("element", elements[taken[0]]) if taken[0] in elements else ("node", places[taken[0]])
                )
                first = where(other, ("spec", f"{what}s", at))
                message = (
                    f"has {show_value(fold(taken))}, a duplicate of the {what} in {first}; expected each name once"
                )
                found.error(entry, ("spec", "nodes", index, "names"), "duplicate", message, taken[0])
    return {name: nodes[name] for name in sorted(nodes)}


def _parents_first(elements: dict[str, Element], places: _Places, found: Findings) -> dict[str, Element]:
    parents = {name: [parent for parent in element.parents if parent in elements] for name, element in elements.items()}
    for _ in range(100):
        try:
            return {name: elements[name] for name in TopologicalSorter(parents).static_order()}
        except CycleError as problem:
            cycle = problem.args[1][::-1]
            entry, index = places[cycle[0]]
            message = f"makes a cycle: {' → '.join(cycle)}; expected no element to be fed by itself"
            found.error(entry, ("spec", "elements", index, "parents"), "cycle", message, cycle[1])
            parents[cycle[0]].remove(cycle[1])
    return elements
