"""Work out which field each of pydantic's errors is about, and word the error for an operator."""

import re
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import Any, NamedTuple, get_args, get_origin

from pydantic import BaseModel
from pydantic_core import ErrorDetails

from reconciler.config.field_descriptions import descriptions
from reconciler.config.reading.line_numbers import FieldPath
from reconciler.config.wording import show_path
from reconciler.model.documents.drivers import DeviceSettings, DriverSettings, MeterSettings, TelemetrySettings
from reconciler.model.documents.installed import installed
from reconciler.model.names import did_you_mean
from reconciler.model.secrets import looks_secret, show_value

_EXPECTED_BY_ERROR_TYPE = {
    "int_parsing": "a whole number",
    "int_type": "a whole number",
    "int_from_float": "a whole number",
    "int_parsing_size": "a smaller number",
    "float_parsing": "a number",
    "float_type": "a number",
    "finite_number": "a finite number",
    "bool_parsing": "true or false",
    "bool_type": "true or false",
    "string_type": "text",
    "string_unicode": "valid Unicode text",
    "tuple_type": "a list",
    "dict_type": "a mapping",
}
_EXPECTED_BY_KEY = {
    "credentials": "a short name such as bmc, which names RECONCILER_BMC_USERNAME and RECONCILER_BMC_PASSWORD",
    "fingerprint": "a SHA-256 digest of 64 hex digits",
    "pointer": "a JSON pointer such as /Reading",
    **dict.fromkeys(("hostLabel", "gpuLabel", "uuidLabel"), "a label's name, of letters, digits and underscores"),
}


class FieldError(NamedTuple):
    path: FieldPath
    """The path to the value that is wrong."""
    field: FieldPath
    """That path, cut at its last key of a model, or at the list item that should be a model."""
    owner: type[BaseModel]
    """The model with that key."""
    expected_model: type[BaseModel] | None
    """The model that the value itself should be, if any."""
    details: ErrorDetails

    @property
    def unknown_key(self) -> bool:
        return self.details["type"] in ("extra_forbidden", "invalid_key")


@cache
def keys_of(model: type[BaseModel]) -> dict[str, Any]:
    """The model's keys as YAML spells them, and their types."""
    return {field.alias or name: field.annotation for name, field in model.model_fields.items()}


def models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if annotation in (DriverSettings, MeterSettings, TelemetrySettings):
        yield from installed(annotation).models.values()
    elif isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from models_in(argument)


def locate(root: type[BaseModel], details: ErrorDetails) -> FieldError:
    """Follow the error's location through the models, since pydantic does not say which model it is in."""
    path: FieldPath = ()
    field, owner = path, root
    models, next_is_dict_key, next_is_union_tag = [root], False, False
    for step in details["loc"]:
        if next_is_union_tag:
            # pydantic puts a union's tag among the keys.
            models = [model for model in models if step in get_args(keys_of(model)["type"])]
            next_is_union_tag = False
        elif step == "[key]":
            break
        elif next_is_dict_key or not models or (isinstance(step, int) and details["type"] != "invalid_key"):
            path, next_is_dict_key = (*path, step), False
            field = path if models else field
        else:
            path = field = (*path, step)
            owner, annotation = models[0], keys_of(models[0]).get(str(step))
            models, next_is_dict_key = list(models_in(annotation)), get_origin(annotation) is dict
            next_is_union_tag = bool(models) and issubclass(models[0], DeviceSettings)
    return FieldError(path, field, owner, models[0] if len(models) == 1 else None, details)


def describe(problem: FieldError) -> tuple[str, str]:
    """The diagnostic's code, and its message without the document's name."""
    kind, value, where = problem.details["type"], problem.details["input"], show_path(problem.path)
    key = str(problem.path[-1]) if problem.path else ""
    if problem.unknown_key:
        # Without a space after its colon, a key swallows its value, which may be a secret.
        key = re.sub(r"([:=]).+", r"\1…", key)
        return (
            "unknown-key",
            f"unknown key {show_path((*problem.path[:-1], key))}{_unknown_key_hint(key, problem.owner)}",
        )
    if kind == "missing":
        return "missing-key", f"{where} is required{_field_description(key, problem.owner)}"
    if kind == "union_tag_not_found":
        return "missing-key", f"{where}.type is required; expected one of {', '.join(installed(DriverSettings).models)}"
    about_whole_mapping = (
        problem.expected_model or key in ("limit", "throughput") or "listed twice" in problem.details["msg"]
    )
    if kind == "value_error" and isinstance(value, dict) and about_whole_mapping:
        return "invalid-value", f"{where}: {_expected(problem, key)}"
    if kind == "union_tag_invalid":
        value = value.get("type") if isinstance(value, dict) else value
        base = {"meter": MeterSettings, "telemetry": TelemetrySettings}.get(key, DriverSettings)
        if broken := installed(base).broken.get(str(value)):
            return "invalid-value", f"{where} is {show_value(value)}, which is installed, but {broken}"
    shown = "not valid" if key == "credentials" else show_value(value)
    return "invalid-value", f"{where} is {shown}; {_expected(problem, key)}"


@lru_cache(maxsize=256)
def _unknown_key_hint(key: str, owner: type[BaseModel]) -> str:
    valid = keys_of(owner)
    hint = did_you_mean(key, valid)
    if "credentials" in valid and looks_secret(key) and "credentials" not in hint:
        hint = " (no secret belongs in YAML: `credentials` names environment variables)"
    elif issubclass(owner, MeterSettings) and (types := _meter_types_with(key)):
        hint = f" (it needs `type: {types[0]}`)"
    elif ":" in key:
        hint = " (put a space after the colon)"
    elif key[:1].isdecimal():
        hint = " (inside { }, a comma ends a value: write numbers with a point and no separators, and quote lists)"
    return f"{hint}; expected one of {', '.join(valid)}"


def _meter_types_with(key: str) -> list[str]:
    return [name for name, model in installed(MeterSettings).models.items() if key in keys_of(model)]


def _field_description(key: str, owner: type[BaseModel]) -> str:
    about = descriptions(owner).get(str(key))
    return f": {about[0].lower()}{about[1:].rstrip('.')}" if about else ""


def _expected(problem: FieldError, key: str) -> str:
    kind, context = problem.details["type"], problem.details.get("ctx", {})
    if kind == "value_error":
        return str(context["error"])
    if kind in ("literal_error", "union_tag_invalid"):
        valid = (context.get("expected") or context["expected_tags"]).replace("'", "")
        hint = did_you_mean(str(context.get("tag", problem.details["input"])), valid.replace(" or", ",").split(", "))
        install = ", or install the package that provides it" * (kind == "union_tag_invalid")
        return f"expected {valid}{hint or install}"
    if kind in ("greater_than_equal", "less_than_equal"):
        side = f"at least {context['ge']}" if "ge" in context else f"at most {context['le']}"
        return f"expected {_bounds(problem, key) or side}"
    if kind == "greater_than":
        return f"expected a number above {context['gt']:g}"
    if kind == "string_pattern_mismatch":
        return f"expected {_EXPECTED_BY_KEY.get(key, 'text that matches ' + context['pattern'])}"
    if kind in ("model_type", "model_attributes_type"):
        keys = keys_of(problem.expected_model) if problem.expected_model else ("type", "…")
        return f"expected a mapping with the keys {', '.join(keys)}"
    if kind in _EXPECTED_BY_ERROR_TYPE:
        bounds = _bounds(problem, key) if kind.startswith(("int", "float")) else ""
        return f"expected {_EXPECTED_BY_ERROR_TYPE[kind]}{bounds and ' from ' + bounds}"
    return problem.details["msg"]


def _bounds(problem: FieldError, key: str) -> str:
    rules = [rule for field in problem.owner.model_fields.values() if field.alias == key for rule in field.metadata]
    bounds = [getattr(rule, side) for side in ("ge", "le") for rule in rules if hasattr(rule, side)]
    return f"{bounds[0]} to {bounds[1]}" if len(bounds) == 2 else ""
