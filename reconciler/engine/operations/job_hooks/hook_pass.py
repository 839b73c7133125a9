"""Run a pass for a hook. It serves every job in the inbox, and reads only those jobs' nodes."""

import asyncio
from collections.abc import Callable, Collection
from time import monotonic

from reconciler.engine.control import StopRequest
from reconciler.engine.engine import running_engine
from reconciler.engine.operations.apply import run_passes
from reconciler.engine.passes.decide.checks import PassSettings
from reconciler.engine.passes.run import PassResult
from reconciler.engine.store_access.thread import load
from reconciler.model.diagnostics import refusal
from reconciler.model.jobs import job_group
from reconciler.model.layout import UNKNOWN
from reconciler.model.ledger import Ledger
from reconciler.model.site import Site
from reconciler.schedulers.slurm.hook_deadline import Deadline
from reconciler.state.protocol import Store

# A node that hangs must count as failed while there is still time to serve the other jobs.
_SHARE_FOR_A_READ = 0.45


async def run_hook_pass(
    store: Store, site: Site, trigger: str, served: Callable[[Ledger], bool], deadline: Deadline, stop: StopRequest
) -> PassResult:
    """The caller holds the lock. `served` says whether a ledger has the answer that this hook is waiting for."""

    def stop_at_once() -> None:
        stop.at_once = True
        stop.asked.set()

    asyncio.get_running_loop().call_later(deadline.to_stop, stop_at_once)
    try:
        async with asyncio.timeout(deadline.to_abandon), running_engine(store, stop, site, load(store)) as engine:
            engine.read_since, engine.reader.patience = monotonic(), deadline.seconds * _SHARE_FOR_A_READ
            engine.reader.ask(concerned := _concerned(site, engine.journal.base))
            settings = PassSettings(trigger=trigger, cluster=False)
            return await run_passes(engine, settings, concerned, enough=lambda reached: served(reached.ledger))
    except TimeoutError:
        raise refusal("interrupted", "a write got no answer; the next pass finds out and goes on") from None


def _concerned(site: Site, ledger: Ledger) -> Collection[str]:
    """The nodes of the jobs that start or end, and those on which a write may yet land."""
    caps, running = ledger.caps.on(site.layout), {job_group(job_id): job for job_id, job in ledger.jobs.items()}
    nodes = set(site.layout.nodes_of((caps.unconfirmed != UNKNOWN) & (caps.unread_since == UNKNOWN)))
    for name in ledger.groups.keys() - running.keys() - site.groups.keys():
        nodes.update(ledger.groups[name].gpus)
    for name, job in running.items():
        record = ledger.groups.get(name)
        if record is None or (not record.reason and record.gpus.keys() != site.nodes.keys() & job.nodes):
            nodes.update(job.nodes)
    return nodes
