"""Compose bundles into what one node's GPUs and CPUs request."""

from dataclasses import dataclass
from fractions import Fraction
from math import floor as round_down
from typing import TypeVar

from reconciler.model.documents.bundle import ChipLimit, NodeLimit, PolicyBundleSpec
from reconciler.model.documents.device import Chips, DeviceModelSpec
from reconciler.model.site import Site
from reconciler.model.units import Percent, exact, plain

T = TypeVar("T")

_EMPTY = PolicyBundleSpec.model_construct()


@dataclass(frozen=True, slots=True)
class BundleProblem:
    """A value of a bundle that does not suit a model."""

    bundle: str
    path: tuple[str, ...]
    """From the bundle's spec, such as ("limits", "gpu", "target")."""
    message: str
    """Names the value, the model and what is allowed."""


@dataclass(frozen=True, slots=True)
class Policy:
    """The composed policy of one kind of node."""

    gpu_request: int
    gpu_floor: int
    gpu_total: int
    """What all the node's GPUs may have together: its share of a pool."""
    cpu_request: int
    cpu_floor: int
    dpm: bool
    aggregate: bool
    steering: bool
    profiles: tuple[str, ...] | None
    sources: tuple[tuple[str, str], ...]
    """Each policy type in force, and the bundle that it came from."""
    problems: tuple[BundleProblem, ...]


def compose(site: Site, model_name: str, topology: str, bundle: str | None, *, grouped: bool = True) -> Policy:
    """A group's bundle over the topology's. Unknown names, and `none`, count as empty bundles."""
    model = site.models[model_name]
    layers = [(name, site.bundles.get(name, _EMPTY)) for name in (bundle, site.topologies.get(topology)) if name]
    sources: dict[str, str] = {}

    def first(kind: str, values: list[T | None]) -> T | None:
        for (name, _), value in zip(layers, values, strict=True):
            if value is not None:
                sources[kind] = name
                return value
        return None

    gpu = first("limits.gpu", [spec.limits.gpu for _, spec in layers])
    cpu = first("limits.cpu", [spec.limits.cpu for _, spec in layers])
    node = first("limits.node", [spec.limits.node for _, spec in layers])
    dpm = first("dpm", [spec.dpm for _, spec in layers])
    aggregate = first("aggregate", [spec.aggregate for _, spec in layers])
    steering = first("steering", [spec.steering for _, spec in layers])
    profiles = first("workloadProfiles", [spec.workload_profiles for _, spec in layers])

    problems: list[BundleProblem] = []

    def resolve(kind: str, limit: ChipLimit, chips: Chips) -> tuple[int, int | None]:
        def watts(key: str, value: int | Percent) -> int:
            cap = value.of(chips.max) if isinstance(value, Percent) else value
            if not chips.min <= cap <= chips.max:
                shown = f"{value} ({cap}W)" if isinstance(value, Percent) else f"{cap}W"
                allowed = f"a {kind.upper()} of model {model_name} takes {chips.min}W to {chips.max}W"
                problems.append(
                    BundleProblem(sources[f"limits.{kind}"], ("limits", kind, key), f"is {shown}, but {allowed}")
                )
            return min(max(cap, chips.min), chips.max)

        return watts("target", limit.target), None if limit.floor is None else watts("floor", limit.floor)

    cpu_request = cpu_floor = model.cpus.max if model.cpus else 0
    if model.cpus and cpu:
        cpu_request, given = resolve("cpu", cpu, model.cpus)
        cpu_floor = min(given or cpu_request, cpu_request)

    gpus = model.gpus
    request = gpus.max if grouped or gpu or node else gpus.idle or gpus.min
    floor = gpus.min
    if gpu and gpus.count:
        request, given = resolve("gpu", gpu, gpus)
        floor = given or floor
    total = request * gpus.count
    if node:
        left, left_at_floor = _left_for_gpus(node, model, cpu_request)
        if left < gpus.min * gpus.count:
            least = plain(_besides_gpus(model, cpu_request) + gpus.min * gpus.count)
            message = f"is {node.target}W, but a node of model {model_name} needs at least {least}W"
            problems.append(BundleProblem(sources["limits.node"], ("limits", "node", "target"), message))
        if gpus.count:
            total = max(min(total, left), gpus.min * gpus.count)
            request, floor = total // gpus.count, max(floor, left_at_floor // gpus.count)

    return Policy(
        gpu_request=request,
        gpu_floor=min(floor, request),
        gpu_total=total,
        cpu_request=cpu_request,
        cpu_floor=cpu_floor,
        dpm=dpm is not None,
        aggregate=aggregate is not None,
        steering=steering is not None and steering.enabled,
        profiles=profiles,
        sources=tuple(sources.items()),
        problems=tuple(problems),
    )


def _besides_gpus(model: DeviceModelSpec, cpu_request: int) -> Fraction:
    return exact(model.overhead) + exact(model.memory) + model.cpu_count * cpu_request


def _left_for_gpus(limit: NodeLimit, model: DeviceModelSpec, cpu_request: int) -> tuple[int, int]:
    besides = _besides_gpus(model, cpu_request)
    return round_down(exact(limit.target) - besides), round_down(exact(limit.floor or 0) - besides)


def own_limits(limits: tuple[int, ...], held: tuple[int, ...]) -> tuple[int, ...]:
    """The `gpuLimits` of the GPUs held. A group with part of a node may list those alone, or all the node's."""
    return limits if len(limits) == len(held) else tuple(limits[index] for index in held)


def over_own_share(limits: tuple[int, ...], held: tuple[int, ...], policy: Policy, count: int) -> str | None:
    """Why these `gpuLimits` need a shared pool, if they do."""
    total, share = sum(own_limits(limits, held)), policy.gpu_total * len(held) // count
    if total <= share:
        return None
    return f"adds up to {total}W, but without sharedGpuEnable its policy allows at most {share}W"
