"""Build the Redfish JSON resources that a simulated BMC serves."""

import re
from collections.abc import Mapping
from typing import Any

from reconciler.simulation.bmc.hardware import Processor, SimulatedServer
from reconciler.simulation.bmc.options import BmcOptions

Body = dict[str, Any]

ROOT = "/redfish/v1"
SESSIONS = f"{ROOT}/SessionService/Sessions"
TASKS = f"{ROOT}/TaskService/Tasks"
SYSTEMS = f"{ROOT}/Systems"
HOST = f"{SYSTEMS}/Host"
BOARD = f"{SYSTEMS}/Baseboard"
PROCESSORS = f"{BOARD}/Processors"
METRICS = "/EnvironmentMetrics"
CLEAR = f"{METRICS}/Actions/Oem/NvidiaEnvironmentMetrics.ClearOOBSetPoint"
PROFILES = "/Oem/Nvidia/WorkloadPowerProfile"
ENABLE = f"{PROFILES}/Actions/NvidiaWorkloadPower.EnableProfiles"
DISABLE = f"{PROFILES}/Actions/NvidiaWorkloadPower.DisableProfiles"
CONTROL = "/Controls/TDPPower"

_CHIP = re.compile(
    rf"(?:{PROCESSORS}/([GC])PU_(\d{{1,3}})(?!{CONTROL})|{ROOT}/Chassis/CPU_(\d{{1,3}})(?={CONTROL}))(/.*)?"
)


def locate(hardware: SimulatedServer, path: str) -> tuple[Processor, int, str] | None:
    """The chip that a path is under, its slot, and the rest of the path."""
    if not (match := _CHIP.fullmatch(path)):
        return None
    slot = int(match[2] or match[3])
    chip = (hardware.slots() if match[1] == "G" else dict(enumerate(hardware.cpus))).get(slot)
    return (chip, slot, match[4] or "") if chip else None


def resource(hardware: SimulatedServer, options: BmcOptions, path: str, query: Mapping[str, str]) -> Body | None:
    if found := locate(hardware, path):
        return _of_chip(hardware, options, *found)
    if path == ROOT:
        expand = {"NoLinks": options.expand, "Levels": options.expand, "MaxLevels": 2}
        return _typed(ROOT, "ServiceRoot.v1_15_0") | {
            "RedfishVersion": "1.17.0",
            "Product": "reconciler simulator",
            "Systems": _link(SYSTEMS),
            "Links": {"Sessions": _link(SESSIONS)},
            "ProtocolFeaturesSupported": {"ExpandQuery": expand},
        }
    if path in (HOST, BOARD):
        return _typed(path, "ComputerSystem.v1_20_0") | {"Processors": _link(f"{path}/Processors")}
    if path == f"{PROCESSORS}/FPGA_0":
        return _typed(path, "Processor.v1_20_0") | {"ProcessorType": "FPGA"}
    if path == SYSTEMS:
        return _collection(hardware, options, path, "ComputerSystem", [HOST, BOARD], query)
    if path == f"{HOST}/Processors":
        return _collection(hardware, options, path, "Processor", [], query)
    if path == PROCESSORS:
        # Real lists come in no useful order.
        gpus = [f"GPU_{slot}" for slot in reversed(hardware.slots())]
        names = ["FPGA_0", *gpus, *(f"CPU_{slot}" for slot in range(len(hardware.cpus)))]
        return _collection(hardware, options, path, "Processor", [f"{path}/{name}" for name in names], query)
    return None


def _collection(
    hardware: SimulatedServer, options: BmcOptions, path: str, kind: str, members: list[str], query: Mapping[str, str]
) -> Body:
    skip = int(query["$skip"][:9]) if query.get("$skip", "").isdecimal() else 0
    end = skip + (options.page_size or len(members))
    expand = query.get("$expand")
    page = [(expand and resource(hardware, options, member, {})) or _link(member) for member in members[skip:end]]
    if expand == ".($levels=2)":
        for member in page:
            if link := member.get("EnvironmentMetrics"):
                member["EnvironmentMetrics"] = resource(hardware, options, link["@odata.id"], {})
    body = _link(path) | {"@odata.type": f"#{kind}Collection.{kind}Collection", "Name": f"{kind} collection"}
    body |= {"Members": page, "Members@odata.count": len(members)}
    if end < len(members):
        body["Members@odata.nextLink"] = f"{path}?$skip={end}" + (f"&$expand={expand}" if expand else "")
    return body


def _of_chip(hardware: SimulatedServer, options: BmcOptions, chip: Processor, slot: int, part: str) -> Body | None:
    path = f"{PROCESSORS}/{'CPU' if chip.cpu else 'GPU'}_{slot}"
    has_profiles = options.profiles is not None and not chip.cpu
    if part == METRICS:
        return _typed(path + METRICS, "EnvironmentMetrics.v1_3_0") | _metrics(hardware, chip, slot, path)
    if part == CONTROL:
        return _typed(_control(slot), "Control.v1_3_0") | _limit(hardware, chip) | {"SetPointUnits": "W"}
    if part == PROFILES and has_profiles:
        requested = hardware.requested(chip).profiles
        return _typed(path + PROFILES, "NvidiaWorkloadPower.v1_0_0") | {
            "SupportedProfileMask": hex(options.profiles or 0),
            "RequestedProfileMask": hex(requested),
            "EnforcedProfileMask": hex(requested & -requested),  # Conflicts are won by one profile.
            "Actions": {f"#{action.rpartition('/')[2]}": {"target": path + action} for action in (ENABLE, DISABLE)},
        }
    if part:
        return None
    body = _typed(path, "Processor.v1_20_0") | {
        "ProcessorType": "CPU" if chip.cpu else "GPU",
        "Model": "Simulated CPU" if chip.cpu else f"Simulated {hardware.model.flavor.upper()}",
        "Status": {"State": "Enabled", "Health": "OK"},
        "EnvironmentMetrics": _link(path + METRICS),
    }
    if not chip.cpu:
        body["UUID"] = chip.uuid
    if has_profiles:
        body["Oem"] = {"Nvidia": {"WorkloadPowerProfile": _link(path + PROFILES)}}
    return body


def _metrics(hardware: SimulatedServer, chip: Processor, slot: int, path: str) -> Body:
    limit = _limit(hardware, chip)
    body: Body = {"PowerLimitWatts": limit, "PowerWatts": {"Reading": hardware.draw(chip)}}
    if chip.cpu:
        limit["DataSourceUri"] = _control(slot)
        return body
    if (fault := hardware.faults.get("no-limit")) and fault.value_or(slot) == slot:
        return {}
    limit["DefaultSetPoint"] = hardware.maximum(chip)
    body["Actions"] = {"Oem": {"#NvidiaEnvironmentMetrics.ClearOOBSetPoint": {"target": path + CLEAR}}}
    if not hardware.is_enabled(chip) and chip.oneshot is None and chip.persistent is None:
        limit["SetPoint"] = None
    if hardware.offers_persistence:
        if hardware.is_enabled(chip):
            limit["SetPoint"] = hardware.enforced(chip)
        shown = hardware.requested(chip)
        requests = {
            "PowerLimitPersistency": shown.persistent is not None and shown.oneshot is None,
            "RequestedOneshotPowerLimitWatts": shown.oneshot,
            "RequestedPersistentPowerLimitWatts": shown.persistent,
        }
        body["Oem"] = {"Nvidia": requests}
    return body


def _limit(hardware: SimulatedServer, chip: Processor) -> Body:
    maximum = hardware.maximum(chip)
    return {
        "SetPoint": min(chip.cap, maximum),
        "AllowableMin": chip.minimum,
        "AllowableMax": maximum,
        "ControlMode": "Automatic" if hardware.is_enabled(chip) else "Disabled",
    }


def _control(slot: int) -> str:
    return f"{ROOT}/Chassis/CPU_{slot}{CONTROL}"


def _link(path: str) -> Body:
    return {"@odata.id": path}


def _typed(path: str, schema: str) -> Body:
    name = path.rpartition("/")[2]
    return {"@odata.id": path, "@odata.type": f"#{schema}.{schema.partition('.')[0]}", "Id": name, "Name": name}
