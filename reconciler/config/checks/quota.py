"""Check placements, activations and allocations against what the nodes offer."""

from collections import defaultdict
from datetime import datetime

from reconciler.config.checks.capacity import Offers
from reconciler.config.checks.findings import Findings
from reconciler.config.checks.unchecked_config import UncheckedConfig
from reconciler.config.reading.raw_document import UNKNOWN, RawDocument
from reconciler.config.wording import show_some
from reconciler.model.documents.envelope import AllocationDocument
from reconciler.model.documents.group import Placement
from reconciler.model.names import did_you_mean
from reconciler.model.site import Group, Site
from reconciler.model.units import format_time


def check_groups(site: Site, config: UncheckedConfig, offers: Offers, found: Findings, *, nodes_known: bool) -> None:
    """While other errors hide some of the nodes, a placement that matches none of the rest is no error."""
    for group in site.groups.values():
        entry = config.entries["ResourceGroup"][group.name]
        if group.spec.placement and nodes_known:
            _check_placement(entry, group.spec.placement, offers, found)
        if group.spec.activation.at_least_nodes:
            _check_activation(entry, group, group.spec.activation.at_least_nodes, found)
        if group.spec.tenant and site.settings.kueue:
            _check_not_kueue(site, entry, group, site.settings.kueue.flavors, found)


def _check_placement(entry: RawDocument, placement: Placement, offers: Offers, found: Findings) -> None:
    path, flavor = ("spec", "placement"), placement.flavor
    if not offers.of_type(placement):
        resources = sorted(resource for offered, resource in offers.totals if offered == flavor)
        if resources:
            hint = did_you_mean(placement.resource, resources)
            message = f"is {placement.resource}, which no {flavor} node offers{hint}; expected {show_some(resources)}"
            found.error(entry, (*path, "resource"), "dangling-name", message)
        else:
            flavors = sorted({offered for offered, _ in offers.totals})
            found.check_names(entry, (*path, "flavor"), [flavor], "node flavor", flavors)
        return
    selected = offers.selected(placement)
    if not selected:
        labels = ", ".join(f"{key}: {value}" for key, value in placement.selector.items())
        message = f"is {{{labels}}}, which matches no {flavor} node; the group will wait"
        found.warning(entry, (*path, "selector"), "no-match", message)
    most = max(offer.amount for offer in selected or offers.of_type(placement))
    if placement.per_replica and placement.per_replica > most:
        message = f"is {placement.per_replica}, but a {flavor} node has at most {most} of {placement.resource}"
        found.error(entry, (*path, "perReplica"), "out-of-range", message)


def _check_activation(entry: RawDocument, group: Group, needed: int, found: Findings) -> None:
    if entry.flawed("spec", "members") or entry.flawed("spec", "placement"):
        return
    placement = group.spec.placement
    most = placement.replicas.max if placement else len({n for member in group.spec.members or () for n in member.node})
    if needed > most:
        message = f"is {needed}; expected at most {most}, the number of nodes that the group can have"
        found.error(entry, ("spec", "activation", "atLeastNodes"), "out-of-range", message)


def _check_not_kueue(site: Site, entry: RawDocument, group: Group, flavors: tuple[str, ...], found: Findings) -> None:
    used = {site.models[site.nodes[name].model].flavor for name in group.members}
    used |= {group.spec.placement.flavor} if group.spec.placement else set()
    for flavor in sorted(used.intersection(flavors)):
        message = (
            f"is {group.spec.tenant}, but Kueue schedules its flavor {flavor} (the Site's kueue.flavors); "
            "expected no tenant, or another flavor"
        )
        found.error(entry, ("spec", "tenant"), "kueue-flavor", message)


def check_flavors(config: UncheckedConfig, offers: Offers, found: Findings) -> None:
    if UNKNOWN in offers.flavors or found.may_have_lost("DeviceModel"):
        return
    if any(entry.document is None for entry in config.entries["DeviceModel"].values()):
        return
    for entry, allocation in config.each(AllocationDocument):
        for resource, counts in allocation.spec.resources.items():
            found.check_names(entry, ("spec", "resources", resource), counts, "flavor", offers.flavors)


def check_guarantees(site: Site, config: UncheckedConfig, offers: Offers, found: Findings, now: datetime) -> None:
    """Report the first moment, from now on, at which the allocations guarantee more of a GPU type than exists."""
    entries = config.entries["Allocation"]
    changes: dict[tuple[str, str], list[tuple[datetime, int, str]]] = defaultdict(list)
    for name, allocation in site.allocations.items():
        start, end = max(allocation.starts_at or now, now), allocation.expires_at
        if (end and end <= now) or entries[name].flaws:
            continue
        for resource, counts in allocation.resources.items():
            for flavor, count in counts.items():
                if count and flavor in offers.flavors:
                    changes[flavor, resource] += [(start, count, name), *([(end, -count, name)] if end else [])]
    for (flavor, resource), steps in changes.items():
        total, have = 0, offers.totals[flavor, resource]
        for time, count, name in sorted(steps):
            total += count
            if total > have:
                held = {who: n for _, n, who in steps if n > 0 and site.allocations[who].in_force(time)}
                message = (
                    f"guarantees {count} of {flavor}, bringing the total guaranteed to {sum(held.values())}"
                    f"{f' from {format_time(time)}' if time > now else ''} "
                    f"({show_some([f'{who}: {n}' for who, n in held.items()])}), but the topology has {have}"
                )
                found.error(entries[name], ("spec", "resources", resource), "over-guaranteed", message, flavor)
                break
