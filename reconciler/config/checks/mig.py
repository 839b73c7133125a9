"""Warn of a `mig` that no GPU can have.

These are warnings, since a DeviceModel does not say which profiles its GPU has, and NVIDIA may add others.
"""

import re
from collections.abc import Mapping

from reconciler.config.checks.findings import Findings
from reconciler.config.checks.unchecked_config import UncheckedConfig
from reconciler.model.documents.envelope import TopologyDocument
from reconciler.model.secrets import show_value

COMPUTE_UNITS = 7
# `1c.` marks a part of an instance. An attribute such as `+me` is written `.me` in a Kubernetes resource's name.
_PROFILE = re.compile(r"(?:(?P<part>[1-7])c\.)?(?P<instance>[12347])g\.[1-9][0-9]*gb(?:[-+.,][a-z]+)*")


def check_mig(config: UncheckedConfig, found: Findings) -> None:
    for entry, document in config.each(TopologyDocument):
        for index, nodes in enumerate(document.spec.nodes):
            path = ("spec", "nodes", index, "mig")
            if nodes.mig and not entry.flawed(*path):
                for profile in (profile for profile in nodes.mig if not _units_of(profile)):
                    message = (
                        f"names {show_value(profile)}, which is no MIG profile; "
                        "expected 1g, 2g, 3g, 4g or 7g and the memory, such as 1g.24gb"
                    )
                    found.warning(entry, path, "impossible-mig", message)
                if (units := _units_in(nodes.mig)) > COMPUTE_UNITS:
                    message = (
                        f"needs {units} compute units of each GPU, but a GPU has at most {COMPUTE_UNITS}; "
                        "expected the slices of one GPU, not of the whole node"
                    )
                    found.warning(entry, path, "impossible-mig", message)


def _units_in(mig: Mapping[str, int]) -> int:
    return sum(_units_of(profile) * count for profile, count in mig.items())


def _units_of(profile: str) -> int:
    """Zero for a name that is no profile."""
    if not (match := _PROFILE.fullmatch(profile)):
        return 0
    instance = int(match["instance"])
    part = int(match["part"] or instance)
    return part if part <= instance else 0
