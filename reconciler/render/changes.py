"""Say briefly how documents changed."""

import json
from collections import defaultdict
from typing import Any, NamedTuple

from reconciler.model.names import fold
from reconciler.model.plan import Change, Plan
from reconciler.model.units import format_watts
from reconciler.render.phrases import count, shorten

_MOST_NAMED = 8
_MOST_FIELDS = 6
_LONGEST_VALUE = 100
_IN_WATTS = {
    "limit",
    "target",
    "floor",
    "idle",
    "overhead",
    "memory",
    "staticLoad",
    "step",
    "rampUp",
    "sharedGpuMinimum",
}
_GONE = object()


class ChangeLine(NamedTuple):
    op: str
    subject: str
    detail: str


def change_lines(plan: Plan) -> list[ChangeLine]:
    """A line for each document, or where there are many of a kind, a count."""
    alike: dict[tuple[str, str], list[Change]] = defaultdict(list)
    for change in plan.changes:
        alike[change.op, change.kind].append(change)
    lines: list[ChangeLine] = []
    for (op, kind), changes in alike.items():
        names: dict[str, list[str]] = defaultdict(list)
        for change in changes:
            document = plan.site.documents.get(f"{kind}/{change.name}")
            names[_edits(change, document) if op == "update" else ""].append(change.name)
        for detail, own in names.items():
            if len(own) <= _MOST_NAMED:
                lines += (ChangeLine(op, f"{kind}/{name}", detail) for name in own)
            else:
                listed = shorten(fold(own), _LONGEST_VALUE)
                lines.append(
                    ChangeLine(op, count(len(own), f"{kind} document"), ": ".join(filter(None, [listed, detail])))
                )
    return lines


def _edits(change: Change, document: str | None) -> str:
    """Each edited field and its new value. A list that grew, shrank or was reordered is shown whole."""
    steps = [step for step in change.patch if step["op"] != "test"]
    fields: dict[str, Any] = {}
    if document is None:
        for step in steps:
            fields[".".join(_keys(step["path"]))] = step.get("value", _GONE)
    else:
        new = json.loads(document)
        paths = [_keys(step[end]) for step in steps for end in ("path", "from") if end in step]
        reshaped = {path[:-1] for path in paths}
        fields.update(_follow(new, path, reshaped) for path in paths)
    edits = [_edit(field.removeprefix("spec."), value) for field, value in list(fields.items())[:_MOST_FIELDS]]
    if len(fields) > _MOST_FIELDS:
        edits.append(f"and {count(len(fields) - _MOST_FIELDS, 'more field')}")
    return ", ".join(edits)


def _keys(pointer: str) -> tuple[str, ...]:
    return tuple(key.replace("~1", "/").replace("~0", "~") for key in pointer.split("/")[1:])


def _follow(value: Any, path: tuple[str, ...], reshaped: set[tuple[str, ...]]) -> tuple[str, Any]:
    field = ""
    for depth, key in enumerate(path):
        if isinstance(value, dict):
            field, value = f"{field}.{key}", value.get(key, _GONE)
        elif isinstance(value, list) and path[:depth] not in reshaped and key.isdigit() and int(key) < len(value):
            value = value[int(key)]
            field += f"[{shorten(fold(_names(value)), 40) or key}]"
        else:
            break
    return field.removeprefix("."), value


def _names(item: Any) -> list[str]:
    """What an item of a list goes by, if anything."""
    named = item.get("name") or item.get("names") or item.get("node") if isinstance(item, dict) else item
    names: list[Any] = named if isinstance(named, list) else [named]
    return names if all(isinstance(name, str) for name in names) else []


def _edit(field: str, value: Any) -> str:
    if value is _GONE:
        return f"{field} removed"
    if isinstance(value, int | float) and field.rpartition(".")[2] in _IN_WATTS:
        return f"{field} → {format_watts(value)}"
    if isinstance(value, list) and value and all(names := [_names(item) for item in value]):
        value = fold(name for own in names for name in own)
    text = value if isinstance(value, str) and value else json.dumps(value, ensure_ascii=False)
    return f"{field} → {shorten(text, _LONGEST_VALUE)}"
