"""Read machines that no config describes yet."""

import asyncio
from collections.abc import Mapping

from reconciler.config.load import load_documents
from reconciler.config.onboarding.write_yaml import document
from reconciler.drivers.registry import DriverRegistry
from reconciler.engine.control import ProgressDisplay
from reconciler.model.observed import NodeReading
from reconciler.model.site import NO_BUNDLE, Node

_UNKNOWN_MODEL = {"flavor": "unknown", "gpus": {"count": 1, "min": 1, "max": 1}}


def checked_nodes(name: str, drivers: Mapping[str, Mapping[str, object]]) -> list[Node]:
    """They pass the checks of a config first, so that nothing is contacted in a way that a config could not ask for."""
    nodes = [{"names": node, "model": "unknown", "driver": driver} for node, driver in drivers.items()]
    topology = document("Topology", name, {"policyBundle": NO_BUNDLE, "nodes": nodes})
    return list(load_documents([document("DeviceModel", "unknown", _UNKNOWN_MODEL), topology]).nodes.values())


async def read_nodes(nodes: list[Node], progress: ProgressDisplay) -> dict[str, NodeReading]:
    async with DriverRegistry() as drivers:
        with progress("Reading", len(nodes)) as advance:

            async def read(node: Node) -> tuple[str, NodeReading]:
                reading = await drivers.driver(node.driver).read(node, cpus=True)
                advance()
                return node.name, reading

            return dict(await asyncio.gather(*map(read, nodes)))
