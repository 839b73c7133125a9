"""How the documents differ from the ones last applied, as one JSON Patch each."""

import json
from collections.abc import Mapping
from typing import Any

import jsonpatch

from reconciler.model.plan import Change


def changes_between(applied: Mapping[str, str], wanted: Mapping[str, str]) -> list[Change]:
    changes = []
    differing = [key for key, text in wanted.items() if applied.get(key) != text]
    for key in sorted(differing + list(applied.keys() - wanted.keys())):
        kind, name = key.split("/", 1)
        if key not in applied:
            patch = [
                {"op": "add", "path": f"/{part}", "value": value} for part, value in json.loads(wanted[key]).items()
            ]
            changes.append(Change(kind, name, "create", patch))
        elif key not in wanted:
            patch = [{"op": "remove", "path": f"/{part}"} for part in json.loads(applied[key])]
            changes.append(Change(kind, name, "delete", patch))
        elif patch := _patch(json.loads(applied[key]), json.loads(wanted[key])):
            changes.append(Change(kind, name, "update", patch))
    return changes


def _patch(old: dict[str, Any], new: dict[str, Any]) -> list[dict[str, Any]]:
    operations: list[dict[str, Any]] = []
    _diff("", old, new, operations)
    return operations


def _diff(path: str, old: Any, new: Any, operations: list[dict[str, Any]]) -> None:
    """Hand jsonpatch one differing value at a time: given more, it invents moves between unrelated ones."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in sorted(old.keys() & new.keys()):
            if old[key] != new[key]:
                _diff(f"{path}/{key.replace('~', '~0').replace('/', '~1')}", old[key], new[key], operations)
        _extend(path, {key: old[key] for key in sorted(old.keys() - new.keys())}, {}, operations)
        _extend(path, {}, {key: new[key] for key in sorted(new.keys() - old.keys())}, operations)
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for place, (was, now) in enumerate(zip(old, new, strict=True)):
            if was != now:
                _diff(f"{path}/{place}", was, now, operations)
    elif isinstance(old, list) and isinstance(new, list):
        _diff_lists(path, old, new, operations)
    else:
        _extend(path, old, new, operations)


def _diff_lists(path: str, old: list[Any], new: list[Any], operations: list[dict[str, Any]]) -> None:
    """Lists are sorted, so one entry more or less shifts all the rest; say only what came and went."""
    texts = [[json.dumps(item) for item in items] for items in (old, new)]
    common = set(texts[0]) & set(texts[1])
    if [text for text in texts[0] if text in common] != [text for text in texts[1] if text in common]:
        operations.append({"op": "replace", "path": path, "value": new})
        return
    gone = [place for place, text in enumerate(texts[0]) if text not in common]
    come = [place for place, text in enumerate(texts[1]) if text not in common]
    operations += ({"op": "remove", "path": f"{path}/{place}"} for place in reversed(gone))
    operations += ({"op": "add", "path": f"{path}/{place}", "value": new[place]} for place in come)


def _extend(path: str, old: Any, new: Any, operations: list[dict[str, Any]]) -> None:
    made = jsonpatch.make_patch(old, new).patch
    operations += (
        operation | {"path": path + operation["path"]} for operation in sorted(made, key=lambda o: o["path"])
    )
