"""Derive a DeviceModel from the GPUs and CPUs that a node reports."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from reconciler.config import built_ins
from reconciler.model.names import fold_numbers
from reconciler.model.observed import ChipReading, NodeReading

_PART_NUMBER = re.compile(r"(?<![a-z0-9])[a-z]{1,2}\d{1,4}[a-z]?(?![a-z0-9])")
# Cards and server boards share a part number, but not a chassis.
_CARDS = re.compile(r"pcie|nvl(?!\d)", re.I)


class CapRange(NamedTuple):
    number: int
    least: int
    most: int


class NodeBuild(NamedTuple):
    """Nodes with equal builds share a model."""

    product: str
    gpus: CapRange
    cpus: CapRange | None

    @property
    def flavor(self) -> str:
        product = self.product.lower()
        found = _PART_NUMBER.search(product)
        return found[0] if found else "-".join(re.findall(r"[a-z0-9]+", product.replace("nvidia", "")))[:40] or "gpu"


def build_of(reading: NodeReading) -> NodeBuild:
    """Raises ValueError where the node cannot be described: a guess at its range would be built into every budget."""
    if reading.error:
        raise ValueError(f"cannot be read: {reading.error}")
    if not reading.gpus:
        raise ValueError("shows no GPU")
    for chip in reading.gpus:
        if chip.cap is None:
            alike = fold_numbers(index for index, other in enumerate(reading.gpus) if other.problem == chip.problem)
            raise ValueError(f"GPU {alike} cannot be read: {chip.problem or 'it shows no limit'}")
    if not (gpus := _range(reading.gpus)):
        raise ValueError("its GPUs show no range of limits that they all accept")
    return NodeBuild(reading.product, gpus, _range(reading.cpus))


def _range(chips: Sequence[ChipReading]) -> CapRange | None:
    if not chips or not all(chip.cap and chip.minimum and chip.maximum for chip in chips):
        return None
    least, most = max(chip.minimum or 0 for chip in chips), min(chip.maximum or 0 for chip in chips)
    return CapRange(len(chips), least, most) if least <= most else None


def model_names(builds: Iterable[NodeBuild]) -> dict[NodeBuild, str]:
    """None is a built-in model's, which a document of that name would replace for the whole site."""
    names: dict[NodeBuild, str] = {}
    for build in sorted(set(builds), key=repr):
        stem = name = f"{build.flavor}-{build.gpus.number}x{build.gpus.most}w"
        repeat = 1
        while name in names.values():
            repeat += 1
            name = f"{stem}-{repeat}"
        names[build] = name
    return names


def overhead_of(build: NodeBuild) -> tuple[str, float] | None:
    """The built-in model with these GPUs, and its overhead. GPUs do not show whose server it is, so the highest."""
    found = []
    for name, model in built_ins.models().items():
        if (model.flavor, model.gpus.count) == (build.flavor, build.gpus.number) and not _CARDS.search(build.product):
            uncapped = model.cpus.max * max(0, model.cpus.count - (build.cpus or (0,))[0]) if model.cpus else 0
            found.append((name, model.overhead + model.memory + uncapped))
    return max(found, key=lambda match: match[1], default=None)
