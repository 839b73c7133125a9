"""Field types shared by the documents.

Scalars arrive as text, so that `010` and `no` survive as names. Each type holds a normalised value, whose JSON dump
reads back as the same value.
"""

from collections.abc import Callable
from datetime import datetime
from itertools import pairwise
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, GetPydanticSchema, PlainSerializer, WithJsonSchema
from pydantic.alias_generators import to_camel
from pydantic_core import core_schema

from reconciler.model import names, units
from reconciler.model.units import Percent

MAX_CAP = 1_000_000
MAX_PRIORITY = 2_147_483_647


class StrictModel(BaseModel):
    """A frozen mapping with camelCase keys, of which unknown ones are errors. Field docstrings become the schema's."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        serialize_by_alias=True,
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        defer_build=True,
    )


def parsed_by(parse: Callable[[object], Any]) -> GetPydanticSchema:
    """Like PlainValidator, but the value is dumped as it is, with no call into Python and no cast to float."""
    return GetPydanticSchema(lambda _type, _handler: core_schema.no_info_plain_validator_function(parse))


def _cap(value: object) -> int:
    watts = units.parse_watts(value)
    if not 1 <= watts <= MAX_CAP:
        raise ValueError("expected a power from 1W to 1MW")
    return int(watts)


def _above_zero(parse: Callable[[object], float], allowed: str) -> Callable[[object], float]:
    def checked(value: object) -> float:
        if (number := parse(value)) == 0:
            raise ValueError(allowed)
        return number

    return checked


def _slowdown(value: object) -> float:
    percent = units.parse_percent(value).value
    if 0 < percent < 1 and "%" not in str(value):
        raise ValueError(
            f"expected a % sign, since it could mean {units.plain(units.exact(percent) * 100)}% or {percent}%"
        )
    return percent


def parse_cap_or_percent(value: object) -> int | Percent:
    return units.parse_percent(value) if "%" in str(value) else _cap(value)


def as_list(value: Any) -> Any:
    """Wherever a list is expected, one item alone will do."""
    return value if isinstance(value, list | tuple) else [value]


def _names(value: object) -> tuple[str, ...]:
    if type(value) is list and len(value) == 1 and type(value[0]) is str:
        value = value[0]
    if type(value) is str:
        if names.is_plain(value):
            return (value,)
        found = names.expand((value,))
    else:
        items = as_list(value)
        if not all(isinstance(item, str | int) for item in items):
            raise ValueError('expected a name, a range such as "node[001-004]", or a list of them')
        found = names.expand(map(str, items))
    if len(found) > 1 and len(set(found)) < len(found):
        twice = (name for name, following in pairwise(sorted(found)) if name == following)
        raise ValueError(f"{names.fold(twice)} is listed twice; expected each name once")
    return tuple(sorted(found))


def _scalar(*examples: str) -> WithJsonSchema:
    return WithJsonSchema({"type": ["string", "number"], "examples": list(examples)})


_POWER = _scalar("700W", "30kW")
_TEXT = {"type": ["string", "number"]}

Watts = Annotated[float, parsed_by(units.parse_watts), _POWER]
parse_limit = _above_zero(units.parse_watts, "expected a limit above zero; to lift a limit, delete it")
Limit = Annotated[float, parsed_by(parse_limit), _POWER]
Cap = Annotated[int, parsed_by(_cap), _POWER]
CapOrPercent = Annotated[
    int | Percent,
    parsed_by(parse_cap_or_percent),
    PlainSerializer(lambda value: value if isinstance(value, int) else str(value)),
    _scalar("600W", "70%"),
]
Percentage = Annotated[float, parsed_by(lambda value: units.parse_percent(value).value), _scalar("75", "75%")]
Slowdown = Annotated[float, parsed_by(_slowdown), PlainSerializer(lambda value: str(Percent(value))), _scalar("10%")]
Ratio = Annotated[float, parsed_by(units.parse_ratio), _scalar("80%")]
Duration = Annotated[float, parsed_by(units.parse_duration), _scalar("2s", "5m")]
Timeout = Annotated[
    float, parsed_by(_above_zero(units.parse_duration, "expected a duration above zero")), _scalar("30s")
]
Time = Annotated[
    datetime,
    parsed_by(units.parse_time),
    PlainSerializer(lambda time: time.isoformat().replace("+00:00", "Z")),
    WithJsonSchema({"type": "string", "examples": ["2027-01-05T15:00:00Z"]}),
]
Name = Annotated[str, AfterValidator(names.check_name), WithJsonSchema(_TEXT)]
Names = Annotated[
    tuple[str, ...], parsed_by(_names), WithJsonSchema({"anyOf": [_TEXT, {"type": "array", "items": _TEXT}]})
]
Labels = Annotated[
    dict[str, Annotated[str, WithJsonSchema({"type": ["string", "number", "boolean"]})]],
    # The order of keys must not show in the dump.
    AfterValidator(lambda labels: dict(sorted(labels.items())) if len(labels) > 1 else labels),
]
Count = Annotated[int, Field(ge=0, le=10_000_000)]
Priority = Annotated[int, Field(ge=0, le=MAX_PRIORITY)]
