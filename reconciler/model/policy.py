"""Compose bundles into what one node's GPUs and CPUs request."""

from dataclasses import dataclass
from fractions import Fraction
from math import floor as round_down
from typing import TypeVar

from reconciler.model.documents.bundle import ChipLimit, NodeLimit, PolicyBundleSpec
from reconciler.model.documents.device import Chips, DeviceModelSpec
from reconciler.model.documents.throughput import points_of
from reconciler.model.site import Site
from reconciler.model.speed_curve import SpeedCurve, speed_curve
from reconciler.model.units import Percent, exact, plain

T = TypeVar("T")

LOCKSTEP_ADVICE = "expected `steering: {enabled: false}`, since steering gives each GPU a cap of its own"
LOCKSTEP_WITH_GPU_LIMITS = "gives GPUs limits of their own, but the dpm strategy is lockstep; expected one or the other"

_EMPTY = PolicyBundleSpec.model_construct()


@dataclass(frozen=True, slots=True)
class BundleProblem:
    """A value of a bundle that does not suit a model."""

    bundle: str
    path: tuple[str, ...]
    """From the bundle's spec, such as ("limits", "gpu", "target")."""
    message: str
    """Names the value, the model and what is allowed."""
    code: str = "out-of-range"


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
    lockstep: bool
    aggregate: bool
    steering: bool
    lend_after: float
    """Seconds for which watts must go unused before they are lent; zero where it does not lend."""
    curve: SpeedCurve | None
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
    throughput = first("throughput", [spec.throughput for _, spec in layers])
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

    curve = None
    if throughput and gpus.count:
        curve, disorder = speed_curve(points_of(throughput), gpus.max)
        if disorder:
            message = f"does not suit model {model_name}: {disorder}"
            problems.append(BundleProblem(sources["throughput"], ("throughput",), message, "invalid-value"))
    if gpu and gpu.max_slowdown is not None and not throughput:
        message = (
            "needs a throughput curve; expected one in this bundle or the topology's, such as `throughput: training`"
        )
        problems.append(BundleProblem(sources["limits.gpu"], ("limits", "gpu", "maxSlowdown"), message, "missing-key"))
    elif gpu and gpu.max_slowdown is not None and curve:
        floor = max(floor, curve.lowest_cap_within(gpu.max_slowdown, gpus.min, request))

    lockstep, steered = dpm is not None and dpm.strategy == "lockstep", steering is not None and steering.enabled
    if lockstep and steered and sources["dpm"] != sources["steering"]:
        problems.append(_lockstep_with_steering(sources["dpm"], sources["steering"], bundle))

    return Policy(
        gpu_request=request,
        gpu_floor=min(floor, request),
        gpu_total=total,
        cpu_request=cpu_request,
        cpu_floor=cpu_floor,
        dpm=dpm is not None,
        lockstep=lockstep,
        aggregate=aggregate is not None,
        steering=steered and not lockstep,
        lend_after=steering.lending_window if steering else 0,
        curve=curve,
        profiles=profiles,
        sources=tuple(sources.items()),
        problems=tuple(problems),
    )


def _lockstep_with_steering(dpm_from: str, steering_from: str, bundle: str | None) -> BundleProblem:
    """Of the two bundles, it is told of the group's own."""
    if steering_from == bundle:
        message = f"is enabled, but bundle {dpm_from} sets the dpm strategy lockstep; {LOCKSTEP_ADVICE}"
        return BundleProblem(steering_from, ("steering",), message, "invalid-value")
    message = f"is lockstep, but bundle {steering_from} enables steering; {LOCKSTEP_ADVICE}"
    return BundleProblem(dpm_from, ("dpm", "strategy"), message, "invalid-value")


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
