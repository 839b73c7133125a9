"""Leave out of the ledger the requests whose raises are still in flight when a pass hands over to the next."""

from dataclasses import replace

import numpy as np

from reconciler.model.documents.envelope import key_of
from reconciler.model.jobs import job_group
from reconciler.model.layout import Ints, Layout, Mask
from reconciler.model.ledger import GroupRecord, Ledger
from reconciler.model.plan import Plan
from reconciler.model.site import Holding, Site
from reconciler.planner.inputs.group_records import records_for
from reconciler.planner.inputs.holdings import overlap


def without_unfinished_requests(site: Site, planned: Ledger, before: Ledger, unfinished: Mask) -> Ledger:
    """Those requests are made again by the next pass, which can still reject them if too few nodes confirm.

    A placed group stays admitted, because placing it again could move it away from the raises in flight.
    """
    layout, table, earlier = site.layout, planned.caps, before.caps.on(site.layout)
    records, groups = records_for(site, before), dict(planned.groups)
    undone = np.zeros(layout.size, dtype=bool)
    for name in _groups_on(planned, set(layout.nodes_of(unfinished))):
        record, old = planned.groups[name], records.get(name)
        slots, kept = _slots(layout, record.gpus), overlap(old.gpus, record.gpus) if old else {}
        asked = kept != record.gpus or (table.request[slots] > earlier.request[slots]).any()
        if asked and unfinished[slots].any() and not site.groups[name].spec.placement:
            undone[slots] = True
            waiting = GroupRecord("waiting", {}, record.bundle, record.inherited)
            groups[name] = old._replace(gpus=kept, reason="", refused=False) if old and kept else waiting
    if not undone.any():
        return planned
    columns = {
        name: np.where(undone, np.minimum(getattr(earlier, name), getattr(table, name)), getattr(table, name))
        for name in ("grant", "request", "floor")
    }
    return replace(planned, caps=replace(table, **columns), groups=groups, placement_stamp="")


def jobs_were_served(plan: Plan, before: Ledger, unfinished: Mask) -> bool:
    """Whether the start or end of some job has been carried out in full, so that its hook could return."""
    waiting = _groups_on(plan.ledger, set(plan.site.layout.nodes_of(unfinished)))
    started = (job_group(job_id) for job_id in before.jobs)
    gone = before.groups.keys() - plan.ledger.groups.keys()
    ended = any(key_of("ResourceGroup", name) not in before.documents for name in gone)
    return ended or any(
        name in plan.ledger.groups and name not in waiting and _answer(plan.ledger, name) != _answer(before, name)
        for name in started
    )


def _answer(ledger: Ledger, name: str) -> tuple[Holding, bool]:
    record = ledger.groups.get(name)
    return (record.gpus, bool(record.reason)) if record else ({}, False)


def _groups_on(ledger: Ledger, nodes: set[str]) -> set[str]:
    return {name for name, record in ledger.groups.items() if not nodes.isdisjoint(record.gpus)} if nodes else set()


def _slots(layout: Layout, holding: Holding) -> Ints:
    gpus = [layout.slot(node, False, index) for node, indexes in holding.items() for index in indexes]
    return np.array([*gpus, *(slot for node in holding for slot in layout.cpu_slots(node))], dtype=np.int64)
