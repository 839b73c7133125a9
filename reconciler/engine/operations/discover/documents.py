"""Write the YAML for the nodes that were found, such that adopting it changes no cap."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from reconciler.config.onboarding.write_yaml import document, dump_documents, power
from reconciler.engine.operations.discover.models import CapRange, NodeBuild, build_of, model_names, overhead_of
from reconciler.model.diagnostics import Diagnostic, Severity, info, warning
from reconciler.model.names import fold
from reconciler.model.observed import ChipReading, NodeReading

_HEADER = """\
# Written by `reconciler discover`. Each topology's policyBundle keeps the caps that were found.
# No limit is enforced until you add elements (racks, PDUs, feeds) and give the nodes their parents.
"""
_FILL_IN = "the worst-case draw of everything in the node that is not capped"


class DiscoveredConfig(NamedTuple):
    text: str
    """Empty where no node could be described."""
    diagnostics: list[Diagnostic]


class _Caps(NamedTuple):
    """None is the hardware maximum."""

    gpu: int | None
    cpu: int | None


def discovery(
    name: str, drivers: Mapping[str, Mapping[str, object]], readings: Mapping[str, NodeReading]
) -> DiscoveredConfig:
    builds: dict[str, NodeBuild] = {}
    findings: dict[tuple[Severity, str, str], list[str]] = defaultdict(list)
    for node, reading in readings.items():
        try:
            builds[node] = build_of(reading)
        except ValueError as problem:
            findings["error", "unreachable", f"left out: {problem}"].append(node)
            continue
        for note in reading.notes:
            findings["warning", note.code, note.message].append(node)
        if any(
            len({chip.cap for chip in chips}) > 1 for chips in (reading.gpus, reading.cpus if builds[node].cpus else ())
        ):
            text = "its caps differ, and adopting raises them to the highest; a group's gpuLimits can keep them apart"
            findings["warning", "uneven-caps", text].append(node)
    diagnostics = [Diagnostic(kind, code, f"{fold(nodes)}: {text}") for (kind, code, text), nodes in findings.items()]
    if not builds:
        return DiscoveredConfig("", diagnostics)

    models, header, documents = model_names(builds.values()), _HEADER, []
    for build, model in models.items():
        if known := overhead_of(build):
            message = f"DeviceModel {model} takes its overhead from the built-in {known[0]}; check it for your servers"
            diagnostics.append(info("overhead-assumed", message))
        else:
            message = f"DeviceModel {model} has overhead 0, which is too low: fill in {_FILL_IN}"
            diagnostics.append(warning("overhead-unknown", message))
            header += f"# TODO: fill in the overhead of DeviceModel {model}: {_FILL_IN}.\n"
        documents.append(_model(model, build, known))
    by_caps: dict[_Caps, list[dict[str, Any]]] = defaultdict(list)
    for node, build in builds.items():
        caps = _Caps(_cap(readings[node].gpus, build.gpus), _cap(readings[node].cpus, build.cpus))
        by_caps[caps].append({"names": [node], "model": models[build], "driver": drivers[node]})
    for caps in sorted(by_caps, key=lambda caps: (caps.gpu or 0, caps.cpu or 0)):
        documents += _topology(name, caps, by_caps[caps])
    return DiscoveredConfig(header + dump_documents(documents), diagnostics)


def _cap(chips: Sequence[ChipReading], allowed: CapRange | None) -> int | None:
    highest = max((chip.cap or 0 for chip in chips), default=0)
    return max(highest, allowed.least) if allowed and highest < allowed.most else None


def _model(name: str, build: NodeBuild, known: tuple[str, float] | None) -> dict[str, Any]:
    def chips(found: CapRange | None) -> dict[str, object] | None:
        return {"count": found.number, "min": f"{found.least}W", "max": f"{found.most}W"} if found else None

    spec = {"flavor": build.flavor, "gpus": chips(build.gpus), "cpus": chips(build.cpus)}
    model = document("DeviceModel", name, {**spec, "overhead": power(known[1] if known else 0)})
    product = "".join(character for character in build.product[:200] if character.isprintable())
    overhead = f"from the built-in {known[0]}" if known else "TODO: unknown, fill it in"
    model["metadata"]["annotations"] = {"product": product or None, "overhead": overhead}
    return model


def _topology(name: str, caps: _Caps, nodes: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """With no bundle, a GPU in no group would drop to its minimum. With MaxP, a cap that someone set would go."""
    if caps == (None, None):
        return [document("Topology", name, {"policyBundle": "MaxP", "nodes": nodes})]
    name += f"-{caps.gpu}w" * bool(caps.gpu) + f"-cpu-{caps.cpu}w" * bool(caps.cpu)
    limits = {"gpu": {"target": f"{caps.gpu}W" if caps.gpu else "100%"}, "cpu": caps.cpu and {"target": f"{caps.cpu}W"}}
    return [
        document("PolicyBundle", name, {"limits": limits, "dpm": {"strategy": "proportional"}}),
        document("Topology", name, {"policyBundle": name, "nodes": nodes}),
    ]
