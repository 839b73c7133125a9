"""Ask Slurm which nodes are not up yet. PrologSlurmctld runs before it powers a job's nodes up or reboots them."""

import re
from collections.abc import Collection

from reconciler.model.names import fold
from reconciler.schedulers.slurm.commands import SlurmCommands

_NODE = re.compile(r"NodeName=(\S+) .*?\bState=(\S+)")
_NOT_UP = {"POWERED_DOWN", "POWERING_DOWN", "POWER_UP", "POWERING_UP", "REBOOT_ISSUED"}


async def booting_nodes(commands: SlurmCommands, nodes: Collection[str]) -> tuple[str, ...]:
    lines = await commands.scontrol("--all", "--oneliner", "show", "nodes", fold(nodes))
    found = filter(None, map(_NODE.match, lines))
    return tuple(sorted(node[1] for node in found if not _NOT_UP.isdisjoint(node[2].split("+"))))
