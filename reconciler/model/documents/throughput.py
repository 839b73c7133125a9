"""The `throughput` field of a bundle: how a GPU's speed follows its cap."""

from itertools import pairwise
from typing import Annotated, NamedTuple

from pydantic import PlainSerializer, WithJsonSchema

from reconciler.model import units
from reconciler.model.documents.fields import parse_cap_or_percent, parsed_by
from reconciler.model.names import did_you_mean
from reconciler.model.secrets import show_value
from reconciler.model.units import Percent

MOST_POINTS = 100


class CurvePoint(NamedTuple):
    cap: int | Percent
    speed: Percent
    """As a share of full speed."""


def _built_in(speed_by_cap: dict[float, int]) -> tuple[CurvePoint, ...]:
    return tuple(CurvePoint(Percent(cap), Percent(speed)) for cap, speed in speed_by_cap.items())


# Percent of the maximum cap to percent of full speed. docs/guides/limit-a-slowdown.md has the sources and their limits.
BUILT_IN_CURVES = {
    "training": _built_in({28.6: 32, 42.9: 59, 57.1: 82, 71.4: 92, 85.7: 97, 100: 100}),
    "inference": _built_in({25: 23, 50: 78, 75: 93, 100: 100}),
}


def points_of(throughput: "Throughput") -> tuple[CurvePoint, ...]:
    return BUILT_IN_CURVES[throughput] if isinstance(throughput, str) else throughput


def _parse(value: object) -> str | tuple[CurvePoint, ...]:
    allowed = f"expected {' or '.join(BUILT_IN_CURVES)}, or caps and speeds such as {{400W: 80%, 700W: 100%}}"
    if isinstance(value, str):
        if value not in BUILT_IN_CURVES:
            raise ValueError(allowed + did_you_mean(value, BUILT_IN_CURVES))
        return value
    if not isinstance(value, dict):
        raise ValueError(allowed)
    if not 2 <= len(value) <= MOST_POINTS:
        raise ValueError(f"expected 2 to {MOST_POINTS} points, such as {{400W: 80%, 700W: 100%}}")
    points = sorted((_point(cap, speed) for cap, speed in value.items()), key=_order)
    for lower, higher in pairwise(points):
        if type(lower.cap) is type(higher.cap) and (problem := out_of_order(lower, higher, lower.cap == higher.cap)):
            raise ValueError(problem)
    return tuple(points)


def out_of_order(lower: CurvePoint, higher: CurvePoint, same_cap: bool) -> str | None:
    """Why two neighbouring points cannot both be right, if they cannot."""
    caps = _cap_text(lower.cap), _cap_text(higher.cap)
    if same_cap:
        return f"{caps[0]} and {caps[1]} are the same cap; expected each cap once"
    if higher.speed.value < lower.speed.value:
        falls = f"the speed falls from {lower.speed} at {caps[0]} to {higher.speed} at {caps[1]}"
        return f"{falls}; expected a higher cap to be no slower"
    return None


def _point(cap: object, speed: object) -> CurvePoint:
    try:
        point = CurvePoint(parse_cap_or_percent(cap), Percent(units.plain(units.exact(units.parse_ratio(speed)) * 100)))
    except ValueError as problem:
        raise ValueError(f"in the point {show_value(cap)}: {show_value(speed)}, {problem}") from None
    if point.cap == Percent(0):
        raise ValueError("expected every cap to be above 0%")
    return point


def _order(point: CurvePoint) -> tuple[bool, float]:
    return (True, point.cap.value) if isinstance(point.cap, Percent) else (False, point.cap)


def _cap_text(cap: int | Percent) -> str:
    return str(cap) if isinstance(cap, Percent) else f"{cap}W"


def as_written(throughput: "Throughput") -> str | dict[str, str]:
    return throughput if isinstance(throughput, str) else {_cap_text(cap): str(speed) for cap, speed in throughput}


Throughput = Annotated[
    str | tuple[CurvePoint, ...],
    parsed_by(_parse),
    PlainSerializer(as_written),
    WithJsonSchema(
        {
            "anyOf": [
                {"enum": list(BUILT_IN_CURVES)},
                {"type": "object", "minProperties": 2, "additionalProperties": {"type": ["string", "number"]}},
            ],
            "examples": ["training", {"400W": "80%", "700W": "100%"}],
        }
    ),
]
