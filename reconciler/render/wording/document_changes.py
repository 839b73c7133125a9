"""Describe each changed document in a line, with the old and new values of its fields."""

import json
from collections import defaultdict
from typing import Any, NamedTuple

from reconciler.model.documents.envelope import key_of
from reconciler.model.names import fold
from reconciler.model.plan import Change, Plan
from reconciler.model.units import format_watts
from reconciler.render.wording.phrases import count, shorten

_MOST_NAMED = 8
_MOST_FIELDS = 6
_LONGEST_VALUE = 100
_IN_WATTS = {"limit", "target", "floor", "idle", "overhead", "memory", "staticLoad", "step", "rampUp"}
_ABSENT = object()

_Path = tuple[str, ...]


class ChangeLine(NamedTuple):
    op: str
    subject: str
    detail: str


def change_lines(plan: Plan) -> list[ChangeLine]:
    """A line for each document, or a count where many are alike. A patch has no old values; `plan.applied` does."""
    alike: dict[tuple[str, str, str], list[str]] = defaultdict(list)
    for change in plan.changes:
        key, detail = key_of(change.kind, change.name), ""
        if change.op == "update":
            detail = _edits(change, plan.applied.get(key), plan.site.documents.get(key))
        alike[change.op, change.kind, detail].append(change.name)
    lines: list[ChangeLine] = []
    for (op, kind, detail), names in alike.items():
        if len(names) <= _MOST_NAMED:
            lines += (ChangeLine(op, key_of(kind, name), detail) for name in names)
        else:
            listed = shorten(fold(names), _LONGEST_VALUE) + (detail and f": {detail}")
            lines.append(ChangeLine(op, count(len(names), f"{kind} document"), listed))
    return lines


def _edits(change: Change, before: str | None, after: str | None) -> str:
    fields: dict[str, tuple[Any, Any]] = {}
    if after is None:
        for step in change.patch:
            fields[".".join(_path(step["path"]))] = _ABSENT, step.get("value", _ABSENT)
    else:
        old, new = json.loads(before or "{}"), json.loads(after)
        paths = [_path(step[end]) for step in change.patch for end in ("path", "from") if end in step]
        parents = {path[:-1] for path in paths}
        fields.update(_follow(old, new, path, parents) for path in paths)
    edits = [_edit(field.removeprefix("spec."), *values) for field, values in list(fields.items())[:_MOST_FIELDS]]
    if len(fields) > _MOST_FIELDS:
        edits.append(f"and {count(len(fields) - _MOST_FIELDS, 'more field')}")
    return "; ".join(edits)


def _path(pointer: str) -> _Path:
    return tuple(key.replace("~1", "/").replace("~0", "~") for key in pointer.split("/")[1:])


def _follow(old: Any, new: Any, path: _Path, parents: set[_Path]) -> tuple[str, tuple[Any, Any]]:
    """A field's name and its two values. A list that gained or lost items is reported as a whole."""
    field = ""
    for depth, key in enumerate(path):
        if isinstance(new, dict):
            field += f".{key}"
            old, new = old.get(key, _ABSENT) if isinstance(old, dict) else _ABSENT, new.get(key, _ABSENT)
        elif isinstance(new, list) and path[:depth] not in parents and key.isdigit() and int(key) < len(new):
            old, new = old[int(key)] if isinstance(old, list) and len(old) == len(new) else _ABSENT, new[int(key)]
            field += f"[{shorten(fold(_names([new])), 40) or key}]"
        else:
            break
    return field.removeprefix("."), (old, new)


def _names(items: Any) -> set[str]:
    """The names of a list's items; empty unless all of them have one."""
    names: list[Any] = []
    for item in items if isinstance(items, list) else ():
        named = item.get("name") or item.get("names") or item.get("node") if isinstance(item, dict) else item
        names += named if isinstance(named, list) else [named]
    return set(names) if all(isinstance(name, str) for name in names) else set()


def _edit(field: str, old: Any, new: Any) -> str:
    if new is _ABSENT:
        return f"{field} removed"
    if (was := _names(old)) and (now := _names(new)):
        moved = (("gains", now - was), ("loses", was - now))
        told = " and ".join(f"{verb} {shorten(fold(names), _LONGEST_VALUE)}" for verb, names in moved if names)
        return f"{field} {told or 'edited'}"
    return f"{field} {'' if old is _ABSENT else _value(field, old) + ' '}→ {_value(field, new)}"


def _value(field: str, value: Any) -> str:
    if isinstance(value, int | float) and field.rpartition(".")[2] in _IN_WATTS:
        return format_watts(value)
    text = value if isinstance(value, str) else fold(_names(value))
    return shorten(text or json.dumps(value, ensure_ascii=False), _LONGEST_VALUE)
