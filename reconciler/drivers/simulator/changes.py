"""What a PATCH or an action asks of a simulated chip, checked as strictly as NVIDIA's BMCs check it."""

import re
from collections.abc import Callable
from typing import Any

from aiohttp import web

from reconciler.drivers.simulator.hardware import Hardware, Processor
from reconciler.drivers.simulator.options import Options
from reconciler.drivers.simulator.replies import failure
from reconciler.drivers.simulator.resources import CLEAR, CONTROL, DISABLE, ENABLE, METRICS

Change = Callable[[], None]


def change(
    hardware: Hardware, options: Options, chip: Processor, method: str, part: str, body: dict[str, Any]
) -> Change | web.Response:
    """What to do when the write lands, or the reply that refuses it."""
    if (method, part) == ("PATCH", METRICS):
        return _limit(hardware, options, chip, body)
    if (method, part) == ("PATCH", CONTROL):
        if body not in ({"ControlMode": "Automatic"}, {"ControlMode": "Disabled"}):
            return failure(400, "PropertyValueNotInList")
        return lambda: hardware.enable(chip, body["ControlMode"] == "Automatic")
    if method == "POST" and not chip.cpu:
        if part == CLEAR:
            return lambda: hardware.store(chip, None)
        if part in (ENABLE, DISABLE) and options.profiles is not None:
            return _profiles(chip, options.profiles, part == ENABLE, body.get("ProfileMask"))
    return failure(405, "OperationNotAllowed")


def _limit(hardware: Hardware, options: Options, chip: Processor, body: dict[str, Any]) -> Change | web.Response:
    limit = body.get("PowerLimitWatts")
    persistent = body.get("Oem") == {"Nvidia": {"PowerLimitPersistency": True}}
    oneshot = body.get("Oem") == {"Nvidia": {"PowerLimitPersistency": False}}
    keys = 2 if options.persistence and not chip.cpu and (persistent or oneshot) else 1
    if not isinstance(limit, dict) or list(limit) != ["SetPoint"] or len(body) != keys:
        return failure(400, "PropertyUnknown")
    watts = limit["SetPoint"]
    if type(watts) is not int:
        return failure(400, "PropertyValueTypeError")
    if not chip.minimum <= watts <= hardware.maximum(chip):
        return failure(400, "PropertyValueIncorrect")
    return lambda: hardware.store(chip, watts, persistent=persistent)


def _profiles(chip: Processor, supported: int, enable: bool, text: object) -> Change | web.Response:
    if not isinstance(text, str) or not re.fullmatch(r"0x[0-9a-fA-F]{1,64}", text) or int(text, 16) & ~supported:
        return failure(400, "ActionParameterValueError")
    mask = int(text, 16)

    def land() -> None:
        chip.profiles = chip.profiles | mask if enable else chip.profiles & ~mask

    return land
