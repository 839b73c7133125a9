"""Patch an invalid document until pydantic accepts it, so that the same run can check the rest of it.

pydantic gives either a whole model or only errors, and the checks between documents need a model. A patched document
is never planned from: every patch comes with an error, except for dropping a key that has no value.
"""

from copy import copy
from difflib import get_close_matches
from functools import lru_cache
from typing import Any

from pydantic import BaseModel

from reconciler.config.reading.field_errors import FieldError, keys_of
from reconciler.config.reading.line_numbers import FieldPath
from reconciler.config.reading.raw_document import UNKNOWN
from reconciler.model.documents.envelope import API_VERSION
from reconciler.model.secrets import looks_secret

# By key, or by Model.key: a value that leads to no further error. Any other key is dropped.
_PLACEHOLDERS: dict[str, Any] = {
    **dict.fromkeys(("name", "model", "element", "flavor", "group", "scope", "partition", "dimension"), UNKNOWN),
    **dict.fromkeys(("RedfishMeterSettings.url", "RedfishSettings.url", "NvmlSettings.host"), UNKNOWN),
    **dict.fromkeys(("PrometheusMeterSettings.url", "PrometheusTelemetrySettings.url"), UNKNOWN),
    **dict.fromkeys(("PrometheusMeterSettings.query", "PrometheusTelemetrySettings.query"), "unknown"),
    **dict.fromkeys(("metadata", "spec", "placement", "resources"), {}),  # noqa: RUF024
    **dict.fromkeys(("names", "members", "flavors", "Member.node"), ()),
    **dict.fromkeys(("replicas", "Element.limit", "LoadTargetSpec.limit"), 1),
    "apiVersion": API_VERSION,
    "driver": "none",
    "insecure": True,
    "active": False,
}
# The key to drop from a spec whose keys contradict each other.
_CONTRADICTIONS = {"ResourceGroupSpec": "placement", "LoadTargetSpec": "end", "AllocationSpec": "expiresAt"}


def drop_if_empty(data: Any, problem: FieldError) -> bool:
    """Treat a key with no value as left out, and say whether this was one."""
    # An empty label or count stays an error, since leaving it out would change where groups run.
    may_drop = not problem.unknown_key and (problem.path == problem.field or problem.field[-1] == "annotations")
    parent, path = _parent_of(data, problem.path)
    if problem.details["input"] is not None or not may_drop or not isinstance(parent, dict) or path != problem.path:
        return False
    parent.pop(path[-1], None)
    if path == ("spec",):
        parent["spec"] = {}
    return True


def is_empty(data: Any, path: FieldPath) -> bool:
    parent, reached = _parent_of(data, path)
    return reached == path and isinstance(parent, dict) and parent.get(path[-1]) is None


def correct_spelling(data: Any, problem: FieldError) -> FieldPath | None:
    """Move an unknown key's value to the key that was plainly meant, and return that key's path; else drop it."""
    path = problem.path
    parent, reached = _parent_of(data, path)
    if reached != path:
        # One member alone need not be in a list.
        parent, _ = _parent_of(data, (*reached, path[-1]))
    if not isinstance(parent, dict):
        return None
    value, intended = parent.pop(path[-1], None), _intended_key(str(path[-1]), problem.owner)
    if intended is None or intended in parent:
        return None
    parent[intended] = value
    return (*path[:-1], intended)


def replace_value(data: Any, problem: FieldError) -> tuple[FieldPath, Any]:
    """Put a placeholder for a wrong value, or drop it. Returns the path and the value of what was removed."""
    parent, path = _parent_of(data, problem.field)
    key, model = path[-1], problem.expected_model.__name__ if problem.expected_model else ""
    if isinstance(parent, list):
        removed, parent[key] = parent[key], {}  # type: ignore[index]
        return path, removed
    if problem.details["type"] == "value_error" and model in _CONTRADICTIONS:
        removed = parent[key].pop(_CONTRADICTIONS[model], None)
        if model == "ResourceGroupSpec" and parent[key].get("members") is None:
            parent[key]["members"] = ()
            return (*path, "members"), None
        return (*path, _CONTRADICTIONS[model]), removed
    removed = parent.pop(key, None)
    placeholder = _PLACEHOLDERS.get(f"{problem.owner.__name__}.{key}", _PLACEHOLDERS.get(str(key)))
    if placeholder is not None:
        parent[key] = copy(placeholder)
    elif problem.details["type"] == "missing" and len(path) > 2:
        # Nothing can stand in for this required key, so the mapping that needs it goes too.
        details = problem.details | {"type": "incomplete"}
        return replace_value(data, problem._replace(field=path[:-1], expected_model=None, details=details))
    return path, removed


def _parent_of(data: Any, path: FieldPath) -> tuple[Any, FieldPath]:
    """The mapping or list that holds the path's last step. A short form, such as `driver: sim`, cuts the path short."""
    for depth, step in enumerate(path[:-1]):
        child = data.get(step) if isinstance(data, dict) else data[step] if step in range(len(data)) else None
        if not isinstance(child, list if isinstance(path[depth + 1], int) else dict):
            return data, path[: depth + 1]
        data = child
    return data, path


@lru_cache(maxsize=256)
def _intended_key(key: str, owner: type[BaseModel]) -> str | None:
    """Stricter than a "did you mean" hint, because a wrong guess here would report errors that are not there."""
    by_lower = {valid.lower(): valid for valid in keys_of(owner)}
    close = [] if looks_secret(key) else get_close_matches(key.lower()[:64], by_lower, n=1, cutoff=0.7)
    return by_lower[close[0]] if close else None
