"""Refuse a site whose Kueue objects the Kubernetes API or Kueue's webhook would refuse."""

import re
from collections.abc import Collection, Iterator
from itertools import combinations

from reconciler.model import kueue
from reconciler.model.diagnostics import Diagnostic, Origin, error
from reconciler.model.documents.group import MIG_PREFIX, WHOLE_GPU
from reconciler.model.documents.kueue import KueueDepartment, KueueSettings
from reconciler.model.names import nearest
from reconciler.model.quota import counts_in
from reconciler.model.site import Site

_MAX_NODE_LABELS = 8
_MAX_IN_GROUP = 64  # flavors, and resources, in one of a ClusterQueue's resource groups
_MAX_PAIRS = 512
_LEAST_WEIGHT = 2e-9
_TENANT = "a tenant with an Allocation of a Kueue flavor"

_PART = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
_SUBDOMAIN = rf"{_PART}(?:\.{_PART})*"
_WORD = r"[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_ENDS = "starting and ending with a letter or digit"
_SYNTAX = {
    "name": (rf"(?=.{{1,253}}\Z){_SUBDOMAIN}", f"at most 253 lower-case letters, digits, '-' and '.', {_ENDS}"),
    "namespace": (rf"(?=.{{1,63}}\Z){_PART}", f"at most 63 lower-case letters, digits and '-', {_ENDS}"),
    "key": (
        rf"(?:(?=[^/]{{1,253}}/){_SUBDOMAIN}/)?{_WORD}",
        f"an optional DNS name and '/', then at most 63 letters, digits, '-', '_' and '.', {_ENDS}",
    ),
    "value": (rf"(?:{_WORD})?", f"at most 63 letters, digits, '-', '_' and '.', {_ENDS}"),
}


def check_objects(site: Site) -> list[Diagnostic]:
    settings = kueue.settings_of(site)
    origin = next((origin for key, origin in site.origins.items() if key.startswith("Site/")), None)
    return [
        *_check_settings(settings, origin),
        *_check_flavors(site, settings, origin),
        *_check_node_labels(site, settings, origin),
        *_check_resources(site, settings, origin),
        *_check_other_resources(settings, origin),
        *_check_tenants(site, settings, origin),
        *_check_departments(site, settings, origin),
    ]


def _syntax(kind: str, field: str, value: str, origin: Origin | None, advice: str = "") -> Iterator[Diagnostic]:
    pattern, allowed = _SYNTAX[kind]
    if not re.fullmatch(pattern, value):
        yield error("kueue-name", f"{field}: Kubernetes does not accept {value!r}; expected {allowed}{advice}", origin)


def _unknown_name(field: str, name: str, what: str, valid: Collection[str], origin: Origin | None) -> Diagnostic:
    close = nearest(name, valid)
    advice = f"did you mean {close}?" if close else f"expected one of: {', '.join(sorted(valid)[:20]) or '(none)'}"
    return error("dangling-name", f"{field}: {name!r} is not {what}; {advice}", origin)


def _check_settings(settings: KueueSettings, origin: Origin | None) -> Iterator[Diagnostic]:
    yield from _syntax("name", "spec.kueue.localQueue", settings.local_queue, origin)
    if settings.owner:
        yield from _syntax("value", "spec.kueue.owner", settings.owner, origin)
    if problems := list(_syntax("name", "spec.kueue.cohort", settings.cohort, origin)):
        yield from problems
    elif settings.owner:
        yield from _syntax("name", "spec.kueue.cohort, in the host flavor's name", kueue.host_flavor(settings), origin)
    else:
        yield from _syntax("value", "spec.kueue.cohort", settings.cohort, origin, ", or a shorter spec.kueue.owner")
    if settings.kubeconfig is not None and not settings.kubeconfig.startswith(("/", "~/")):
        message = (
            f"spec.kueue.kubeconfig: {settings.kubeconfig!r} is relative; expected a path that starts with / or ~/"
        )
        yield error("kueue-settings", message, origin)


def _check_flavors(site: Site, settings: KueueSettings, origin: Origin | None) -> Iterator[Diagnostic]:
    models = {model.flavor: name for name, model in site.models.items()}
    if site.settings.kueue and not settings.flavors:
        yield error("kueue-settings", "spec.kueue.flavors: the list is empty; expected at least one flavor", origin)
    if len(settings.flavors) > _MAX_IN_GROUP:
        message = f"spec.kueue.flavors: there are {len(settings.flavors)} flavors; Kueue takes at most {_MAX_IN_GROUP}"
        yield error("kueue-limit", message, origin)
    for flavor in settings.flavors:
        if flavor not in models:
            yield _unknown_name("spec.kueue.flavors", flavor, "the flavor of any DeviceModel", models, origin)
        elif flavor == kueue.host_flavor(settings):
            message = (
                f"spec.kueue.flavors: {flavor!r} names the flavor for CPU and memory; expected another cohort name"
            )
            yield error("kueue-name", message, origin)
        else:
            written = site.origins.get(f"DeviceModel/{models[flavor]}", origin)
            yield from _syntax("name", "spec.flavor", flavor, written)


def _check_node_labels(site: Site, settings: KueueSettings, origin: Origin | None) -> Iterator[Diagnostic]:
    for flavor in sorted(settings.node_labels.keys() - settings.flavors):
        yield _unknown_name("spec.kueue.nodeLabels", flavor, "in spec.kueue.flavors", settings.flavors, origin)
    by_flavor = kueue.node_labels_of(site, settings)
    for flavor, labels in by_flavor.items():
        field = f"spec.kueue.nodeLabels.{flavor}"
        if len(labels) > _MAX_NODE_LABELS:
            message = f"{field}: there are {len(labels)} labels; Kueue takes at most {_MAX_NODE_LABELS}"
            yield error("kueue-limit", message, origin)
        for key, value in labels.items():
            yield from _syntax("key", field, key, origin)
            yield from _syntax("value", f"{field}.{key}", value, origin)
    for pair in combinations(by_flavor, 2):
        wide, narrow = sorted(pair, key=lambda flavor: len(by_flavor[flavor]))
        if by_flavor[wide].items() <= by_flavor[narrow].items():
            message = (
                f"spec.kueue.nodeLabels.{wide}: these labels also match every {narrow} node; "
                "expected a label that tells the two flavors apart"
            )
            yield error("kueue-settings", message, origin)


def _check_resources(site: Site, settings: KueueSettings, origin: Origin | None) -> Iterator[Diagnostic]:
    resources = kueue.resources_of(site, settings)
    if len(resources) > _MAX_IN_GROUP or len(resources) * len(settings.flavors) > _MAX_PAIRS:
        message = (
            f"spec.kueue.flavors: there are {len(resources)} GPU resources on {len(settings.flavors)} flavors; "
            f"Kueue takes at most {_MAX_IN_GROUP} resources and {_MAX_PAIRS} pairs of resource and flavor"
        )
        yield error("kueue-limit", message, origin)
    for resource in resources:
        if not re.fullmatch(_SYNTAX["key"][0], resource):
            profile = resource.removeprefix(MIG_PREFIX)
            users = [f"Topology/{node.topology}" for node in site.nodes.values() if profile in node.mig]
            users += [f"Allocation/{name}" for name, spec in site.allocations.items() if resource in spec.resources]
            yield from _syntax("key", "resource", resource, site.origins.get(users[0], origin))


def _check_other_resources(settings: KueueSettings, origin: Origin | None) -> Iterator[Diagnostic]:
    field, names = "spec.kueue.otherResources", settings.other_resources or ()
    if len(names) > (most := _MAX_IN_GROUP - len(kueue.HOST_RESOURCES)):
        yield error("kueue-limit", f"{field}: there are {len(names)} resources; Kueue takes at most {most}", origin)
    for name in names:
        if name == WHOLE_GPU or name.startswith(MIG_PREFIX):
            yield error("kueue-settings", f"{field}: {name!r} is a GPU; expected it in an Allocation instead", origin)
        elif name in kueue.HOST_RESOURCES or name == "pods":
            yield error("kueue-settings", f"{field}: every queue admits {name!r}; expected only other names", origin)
        else:
            yield from _syntax("key", field, name, origin)


def _check_weight(field: str, weight: float | None, origin: Origin | None) -> Iterator[Diagnostic]:
    if weight and weight < _LEAST_WEIGHT:
        message = f"{field}.weight: Kueue does not accept {weight:g}; expected 0, or at least {_LEAST_WEIGHT:g}"
        yield error("kueue-limit", message, origin)


def _check_tenants(site: Site, settings: KueueSettings, origin: Origin | None) -> Iterator[Diagnostic]:
    tenants = kueue.allocations_of(site, settings)
    for tenant, own in sorted(settings.tenants.items()):
        field = f"spec.kueue.tenants.{tenant}"
        if tenant not in tenants:
            yield _unknown_name("spec.kueue.tenants", tenant, _TENANT, tenants, origin)
        if own.namespaces == ():
            yield error("kueue-settings", f"{field}.namespaces: the list is empty; expected at least one", origin)
        yield from _check_weight(field, own.weight, origin)
        for namespace in own.namespaces or ():
            yield from _syntax("namespace", f"{field}.namespaces", namespace, origin)
    claims: dict[str, str] = {}
    for tenant, allocations in tenants.items():
        written = site.origins.get(f"Allocation/{allocations[0]}", origin)
        if problems := list(_syntax("name", "spec.group", tenant, written)):
            yield from problems
        elif tenant not in settings.tenants or settings.tenants[tenant].namespaces is None:
            advice = f", or its namespaces in the Site's spec.kueue.tenants.{tenant}"
            yield from _syntax("namespace", "spec.group, as a namespace", tenant, written, advice)
        for namespace in kueue.namespaces_of(settings, tenant):
            if claims.setdefault(namespace, tenant) != tenant:
                message = (
                    f"spec.kueue.tenants: namespace {namespace!r} belongs to both {claims[namespace]} and {tenant}; "
                    "expected one tenant for each namespace"
                )
                yield error("kueue-settings", message, origin)


def _check_departments(site: Site, settings: KueueSettings, origin: Origin | None) -> Iterator[Diagnostic]:
    departments, tenants = settings.departments or {}, kueue.allocations_of(site, settings)
    claims: dict[str, str] = {}
    for name, department in sorted(departments.items()):
        field = f"spec.kueue.departments.{name}"
        yield from _syntax("name", f"{field}, in its Cohort's name", kueue.cohort_of(settings, name), origin)
        yield from _check_weight(field, department.weight, origin)
        yield from _check_department_limits(site, settings, field, department, origin)
        above = kueue.departments_above(settings, name)
        if department.parent and department.parent not in departments:
            yield _unknown_name(f"{field}.parent", department.parent, "a department", departments, origin)
        elif name == min(above, default=None):  # one error for each cycle
            message = f"{field}.parent: {' -> '.join([name, *above])} is a cycle; expected a tree of departments"
            yield error("kueue-settings", message, origin)
        for tenant in department.tenants or ():
            if tenant not in tenants:
                yield _unknown_name(f"{field}.tenants", tenant, _TENANT, tenants, origin)
            elif claims.setdefault(tenant, name) != name:
                message = f"{field}.tenants: {tenant} is also in {claims[tenant]}; expected one department for a tenant"
                yield error("kueue-settings", message, origin)


def _check_department_limits(
    site: Site, settings: KueueSettings, field: str, department: KueueDepartment, origin: Origin | None
) -> Iterator[Diagnostic]:
    for key, limit in ("borrowingLimit", department.borrowing_limit), ("lendingLimit", department.lending_limit):
        resources = kueue.resources_of(site, settings) if limit else []
        for (resource, flavor), _ in counts_in(limit):
            if flavor not in settings.flavors:
                yield _unknown_name(f"{field}.{key}", flavor, "in spec.kueue.flavors", settings.flavors, origin)
            elif resource not in resources:
                yield _unknown_name(f"{field}.{key}", resource, "a resource of a Kueue flavor", resources, origin)
