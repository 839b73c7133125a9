"""An element's limit as an electrician gives it: in amps or kVA, with a power factor. It is kept as watts."""

import re
from fractions import Fraction
from math import floor, isqrt
from typing import Annotated

from pydantic import WithJsonSchema

from reconciler.model import units
from reconciler.model.documents.fields import parse_limit, parsed_by
from reconciler.model.names import did_you_mean
from reconciler.model.secrets import show_value

_IN_AMPS = "{amps: 60, volts: 415, phases: 3, powerFactor: 0.95}"
_IN_KVA = "{kVA: 40, powerFactor: 0.95}"
_AMPS_KEYS = ("amps", "volts", "phases", "powerFactor")
_KVA_KEYS = ("kVA", "powerFactor")
_KEYS = {
    "amps": "The current that each line may carry.",
    "volts": "With three phases, the voltage from line to line.",
    "phases": "1 or 3.",
    "kVA": "The apparent power, in place of amps, volts and phases.",
    "powerFactor": "The lowest ratio of watts to volt-amps that the load will have, such as 0.95.",
}


def _parse(value: object) -> float:
    if isinstance(value, dict):
        return _watts(value)
    if re.fullmatch(r"[\d.\s]+([km]?va|a|amps?)", str(value).strip(), re.I):
        raise ValueError(
            f"that is not enough to work out the watts; expected a mapping such as {_IN_AMPS} or {_IN_KVA}"
        )
    return parse_limit(value)


def _watts(written: dict[object, object]) -> int:
    if unknown := [str(key) for key in written if key not in _KEYS]:
        comma = " (inside { }, a comma ends a value: write numbers with a point and no separators)"
        hint = comma if unknown[0][:1].isdecimal() else did_you_mean(unknown[0], _KEYS)
        raise ValueError(f"unknown key {show_value(unknown[0])}{hint}; expected watts, {_IN_AMPS} or {_IN_KVA}")
    needed = _KVA_KEYS if "kVA" in written else _AMPS_KEYS
    if extra := [str(key) for key in written if key not in needed]:
        raise ValueError(f"kVA is given with {', '.join(extra)}; expected either {_IN_AMPS} or {_IN_KVA}")
    if missing := [key for key in needed if key not in written]:
        raise ValueError(f"it lacks {', '.join(missing)}; expected all of {_IN_KVA if 'kVA' in written else _IN_AMPS}")
    try:
        factor = units.exact(units.parse_ratio(written["powerFactor"]))
    except ValueError:
        raise ValueError(
            f"powerFactor is {show_value(written['powerFactor'])}; expected above 0 and at most 1"
        ) from None
    if "kVA" in written:
        watts = floor(_amount(written, "kVA", "kVA") * 1000 * factor)
    elif (phases := str(written["phases"]).strip()) in ("1", "3"):
        one_line = _amount(written, "amps", "A") * _amount(written, "volts", "V") * factor
        # Three phases carry √3 times that, and this rounds down exactly.
        watts = isqrt(floor(int(phases) * one_line**2))
    else:
        raise ValueError(f"phases is {show_value(written['phases'])}; expected 1 or 3")
    if not 1 <= watts <= units.MAX_WATTS:
        raise ValueError(f"it comes to {'over 1000GW' if watts else 'under 1W'}; expected a power from 1W to 1000GW")
    return watts


def _amount(written: dict[object, object], key: str, unit: str) -> Fraction:
    try:
        return units.parse_amount(written[key], unit)
    except ValueError as problem:
        raise ValueError(f"{key} is {show_value(written[key])}; {problem}") from None


_SCALAR = {"type": ["string", "number"]}


def _mapping_of(keys: tuple[str, ...]) -> dict[str, object]:
    properties = {key: {**_SCALAR, "description": _KEYS[key]} for key in keys}
    return {"type": "object", "properties": properties, "required": list(keys), "additionalProperties": False}


Rating = Annotated[
    float,
    parsed_by(_parse),
    WithJsonSchema(
        {
            "anyOf": [_SCALAR, _mapping_of(_AMPS_KEYS), _mapping_of(_KVA_KEYS)],
            "examples": ["30kW", {"amps": 60, "volts": 415, "phases": 3, "powerFactor": 0.95}],
        }
    ),
]
