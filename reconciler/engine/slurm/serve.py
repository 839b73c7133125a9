"""The pass that a hook runs. It serves every job queued so far, and reads only the nodes that this takes."""

import asyncio
from collections.abc import Awaitable, Collection
from datetime import datetime

import numpy as np

from reconciler.engine.control import Stop, clock
from reconciler.engine.fleet import Fleet
from reconciler.engine.passes.decide import Intent
from reconciler.engine.passes.run import Engine
from reconciler.engine.slurm.deadline import Deadline
from reconciler.model.diagnostics import refusal
from reconciler.model.layout import UNKNOWN, Mask
from reconciler.model.ledger import Ledger, job_group
from reconciler.model.observed import NodeReading, Observed
from reconciler.model.plan import Plan
from reconciler.model.site import Site
from reconciler.model.units import format_duration
from reconciler.planner.plan import plan
from reconciler.state.protocol import Store

# A node that hangs must count as failed while there is still time to serve the other jobs.
_SHARE_FOR_A_READ = 0.45


async def serve(store: Store, site: Site, job_id: str, trigger: str, deadline: Deadline, stop: Stop) -> Plan:
    """The caller holds the lock."""

    def stop_at_once() -> None:
        stop.at_once = True
        stop.asked.set()

    asyncio.get_running_loop().call_later(deadline.to_stop, stop_at_once)
    ledger, now = store.load(), clock()
    async with Fleet(store) as fleet:
        try:
            async with asyncio.timeout(deadline.to_abandon):
                patience = deadline.seconds * _SHARE_FOR_A_READ
                observed = await stop.unless_asked(_observe(fleet, site, ledger, job_id, now, patience))
                intent = Intent(trigger=trigger, cluster=False)
                return (await Engine(store, fleet, stop).run(site, ledger, observed, now, intent)).plan
        except TimeoutError:
            raise refusal("interrupted", "a write got no answer; the next pass finds out and goes on") from None


async def _observe(fleet: Fleet, site: Site, ledger: Ledger, job_id: str, now: datetime, patience: float) -> Observed:
    """No real node is written on the ledger's word alone: victims, and whoever is given back to, are read too."""
    wanted = {node for node in _concerned(site, ledger, job_id) if node in site.nodes and site.nodes[node].contacted}
    readings = await fleet.read(site, ledger, wanted & site.simulated)
    read = fleet.reader(site, ledger)
    while site.has_real_drivers:
        planned = plan(site, ledger, Observed(readings), now)
        wanted |= _nodes(site, (planned.caps != UNKNOWN) & (planned.caps != planned.ledger.caps.confirmed))
        if not (unread := sorted(wanted - readings.keys() - site.simulated)):
            break
        found = await asyncio.gather(*(_within(patience, read(node)) for node in unread))
        readings |= zip(unread, found, strict=True)
    return Observed(readings)


def _concerned(site: Site, ledger: Ledger, job_id: str) -> Collection[str]:
    """The nodes of this job and of those queued, and nodes for which the ledger has no word, or an unsure one."""
    caps = ledger.caps.on(site.layout)
    unsure = ((caps.confirmed == UNKNOWN) | (caps.unconfirmed != UNKNOWN)) & (caps.unread_since == UNKNOWN)
    never_read = _nodes(site, unsure & ~site.layout.is_cpu)
    ending = ledger.groups.get(job_group(job_id))
    queued = (job for other, job in ledger.jobs.items() if other == job_id or job_group(other) not in ledger.groups)
    return never_read.union(ending.gpus if ending else (), *(job.nodes for job in queued))


def _nodes(site: Site, slots: Mask) -> set[str]:
    return {site.layout.nodes[position] for position in np.unique(site.layout.node_of[slots]).tolist()}


async def _within(seconds: float, reading: Awaitable[NodeReading]) -> NodeReading:
    try:
        return await asyncio.wait_for(reading, seconds)
    except TimeoutError:
        return NodeReading(error=f"no answer in the {format_duration(seconds)} that a Slurm hook waits")
