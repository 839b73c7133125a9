"""Run the checks of `doctor` that only read: access, model, limits, persistence, meters and telemetry."""

import asyncio
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from reconciler.engine.fleet import Fleet, ids_of
from reconciler.model.ledger import Ledger
from reconciler.model.names import fold_numbers
from reconciler.model.observed import MeterReading, NodeReading, TelemetryReading
from reconciler.model.reports.doctor import Check, Status, Topic
from reconciler.model.site import Node, Site
from reconciler.model.units import format_watts
from reconciler.planner.inputs.chip_matching import differences
from reconciler.planner.inputs.telemetry import match_samples

# A pass works around a wrong model and lost caps, so to it they are warnings. Here they are what is being looked for.
_MEANING: dict[str, tuple[Topic, Status]] = {
    "model-mismatch": ("model", "failed"),
    "unreachable": ("limits", "failed"),
    "limited-elsewhere": ("limits", "warning"),
    "persistence-off": ("persistence", "failed"),
    "no-privilege": ("write", "warning"),
}


class DoctorReport(NamedTuple):
    checks: list[Check]
    readings: Mapping[str, NodeReading]


async def examine(site: Site, fleet: Fleet) -> DoctorReport:
    """Every node is found afresh, with no ledger's hints."""
    real = [name for name, node in site.nodes.items() if node.real and not node.offline]
    readings, meters, telemetry = await asyncio.gather(
        fleet.read(site, Ledger(), real), fleet.read_meters(site), fleet.read_telemetry(site.settings.telemetry)
    )
    checks = [check for node in site.nodes.values() for check in _node_checks(site, node, readings.get(node.name))]
    checks += (_meter_check(site, name, meter) for name, meter in meters.items())
    checks += _telemetry_checks(site, readings, telemetry) if site.settings.telemetry else ()
    return DoctorReport(checks, readings)


def _node_checks(site: Site, node: Node, reading: NodeReading | None) -> Iterator[Check]:
    if reading is None:
        why = "offline" if node.offline else "simulated" if node.driver.type == "sim" else "its driver is none"
        yield Check(node.name, "access", "skipped", why)
        return
    if reading.error:
        yield Check(node.name, "access", "failed", reading.error)
        return
    login = getattr(node.driver, "credentials", None)
    yield Check(node.name, "access", "ok", f"reachable with credentials {login}" if login else "reachable")
    found = [
        Check(node.name, *_MEANING.get(code, ("limits", "warning")), text)
        for _, code, text in differences(node, site.models[node.model], reading)
    ]
    otherwise = [
        Check(node.name, "model", "ok", f"matches model {node.model}"),
        Check(node.name, "limits", "ok", "every cap can be read"),
    ]
    if persistence := node.driver.persistence(node.name, reading.hint):
        otherwise.append(Check(node.name, "persistence", "ok" if persistence[0] else "warning", persistence[1]))
    yield from found
    if any(chip.cap is not None for chip in reading.gpus):
        yield from (check for check in otherwise if all(check.topic != other.topic for other in found))


def _meter_check(site: Site, element: str, meter: MeterReading) -> Check:
    if meter.watts is None:
        return Check(element, "meter", "failed", meter.problem or "it gives no reading")
    limit = site.elements[element].limit * site.elements[element].derate
    if meter.watts > limit:
        return Check(element, "meter", "warning", f"reads {format_watts(meter.watts)}, over {format_watts(limit)}")
    return Check(element, "meter", "ok", "gives a reading within its element's limit")


def _telemetry_checks(site: Site, readings: Mapping[str, NodeReading], telemetry: TelemetryReading) -> Iterator[Check]:
    missing = np.isnan(match_samples(site.layout, ids_of(readings), telemetry.samples).watts)
    why = telemetry.problem or "no series has its UUID, or its host name and index"
    for name, node in site.nodes.items():
        if node.offline or not (gpus := site.layout.gpu_slots(name)):
            continue
        if unknown := np.flatnonzero(missing[gpus]).tolist():
            yield Check(name, "telemetry", "failed", f"no draw for GPU {fold_numbers(unknown)}: {why}")
        else:
            yield Check(name, "telemetry", "ok", "has the draw of every GPU")
