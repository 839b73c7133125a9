"""Validate a PATCH or an action as strictly as NVIDIA's BMCs do, and turn it into a change to a simulated chip."""

import re
from collections.abc import Callable
from typing import Any

from aiohttp import web

from reconciler.simulation.bmc.hardware import Processor, SimulatedServer
from reconciler.simulation.bmc.options import BmcOptions
from reconciler.simulation.bmc.replies import failure
from reconciler.simulation.bmc.resources import CLEAR, CONTROL, DISABLE, ENABLE, METRICS

PendingChange = Callable[[], None]


def parse_change(
    hardware: SimulatedServer, options: BmcOptions, chip: Processor, method: str, part: str, body: dict[str, Any]
) -> PendingChange | web.Response:
    """What to do when the write lands, or the reply that refuses it."""
    if (method, part) == ("PATCH", METRICS):
        return _limit(hardware, chip, body)
    if (method, part) == ("PATCH", CONTROL):
        if body not in ({"ControlMode": "Automatic"}, {"ControlMode": "Disabled"}):
            return failure(400, "PropertyValueNotInList")
        return lambda: hardware.enable(chip, body["ControlMode"] == "Automatic")
    if method == "POST" and not chip.cpu:
        if part == CLEAR:
            return lambda: hardware.store(chip, None)
        if part in (ENABLE, DISABLE) and options.profiles is not None:
            return _profiles(hardware, chip, options.profiles, part == ENABLE, body.get("ProfileMask"))
    return failure(405, "OperationNotAllowed")


def _limit(hardware: SimulatedServer, chip: Processor, body: dict[str, Any]) -> PendingChange | web.Response:
    limit = body.get("PowerLimitWatts")
    persistent = body.get("Oem") == {"Nvidia": {"PowerLimitPersistency": True}}
    oneshot = body.get("Oem") == {"Nvidia": {"PowerLimitPersistency": False}}
    keys = 2 if hardware.offers_persistence and not chip.cpu and (persistent or oneshot) else 1
    known = {"SetPoint", "ControlMode"} if "control-disabled" in hardware.faults and not chip.cpu else {"SetPoint"}
    if not isinstance(limit, dict) or not limit or not limit.keys() <= known or len(body) != keys:
        return failure(400, "PropertyUnknown")
    if limit.get("ControlMode", "Automatic") not in ("Automatic", "Disabled"):
        return failure(400, "PropertyValueNotInList")
    enabled = limit["ControlMode"] == "Automatic" if "ControlMode" in limit else None
    if "SetPoint" not in limit:
        return lambda: hardware.enable(chip, bool(enabled))
    watts = limit["SetPoint"]
    if type(watts) is not int:
        return failure(400, "PropertyValueTypeError")
    if not chip.minimum <= watts <= hardware.maximum(chip):
        if enabled is not None:
            hardware.enable(chip, enabled)  # OpenBMC sets the two properties independently.
        return failure(400, "PropertyValueIncorrect")
    return lambda: hardware.store(chip, watts, persistent=persistent, enabled=enabled)


def _profiles(
    hardware: SimulatedServer, chip: Processor, supported: int, enable: bool, text: object
) -> PendingChange | web.Response:
    if not isinstance(text, str) or not re.fullmatch(r"0x[0-9a-fA-F]{1,64}", text) or int(text, 16) & ~supported:
        return failure(400, "ActionParameterValueError")
    mask = int(text, 16)
    return lambda: hardware.request_profiles(chip, chip.profiles | mask if enable else chip.profiles & ~mask)
