"""Intersect and subtract sets of GPUs. In a holding, a GPU's index appears once for each slice of it."""

from collections import Counter

from reconciler.model.site import Holding


def overlap(held: Holding, wanted: Holding) -> Holding:
    if held == wanted:
        return held
    both = {node: Counter(indexes) & Counter(wanted[node]) for node, indexes in held.items() if node in wanted}
    return {node: tuple(sorted(common.elements())) for node, common in both.items() if common}


def difference(holding: Holding, other: Holding) -> Holding:
    left = {node: Counter(indexes) - Counter(other.get(node, ())) for node, indexes in holding.items()}
    return {node: tuple(sorted(indexes.elements())) for node, indexes in left.items() if indexes}
