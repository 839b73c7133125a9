"""Patch a wrong document until it validates, so that the same run can check the names in the rest of it.

A patched document is never planned from: each patch, but for dropping an empty value, comes with an error.
"""

from difflib import get_close_matches
from functools import lru_cache
from typing import Any

from pydantic import BaseModel

from reconciler.config.reading.field_errors import FieldError, keys_of
from reconciler.config.reading.line_numbers import FieldPath
from reconciler.config.reading.raw_document import UNKNOWN
from reconciler.model.documents.envelope import API_VERSION
from reconciler.model.secrets import looks_secret

# Each is the value that leads to no further error. Any other key is dropped, as is a mapping that needs it.
_STAND_INS: dict[str, Any] = {
    **dict.fromkeys(("name", "model", "element", "flavor", "group", "scope", "partition", "dimension"), UNKNOWN),
    **dict.fromkeys(("metadata", "spec", "placement", "resources"), {}),  # noqa: RUF024
    **dict.fromkeys(("names", "members", "flavors"), ()),
    "apiVersion": API_VERSION,
    "driver": "none",
    "insecure": True,
    "active": False,
    "replicas": 1,
    "Member.node": (),
    "Element.limit": 1,
    "LoadTargetSpec.limit": 1,
    "RedfishMeterSettings.url": UNKNOWN,
    "RedfishSettings.url": UNKNOWN,
    "NvmlSettings.host": UNKNOWN,
}
# What to drop from a spec whose keys contradict each other.
_CONTRADICTIONS = {"ResourceGroupSpec": "placement", "LoadTargetSpec": "end", "AllocationSpec": "expiresAt"}


def copied(value: Any) -> Any:
    """Unlike deepcopy, this gives each alias a value of its own."""
    if isinstance(value, dict):
        return {key: copied(item) for key, item in value.items()}
    return [copied(item) for item in value] if isinstance(value, list | tuple) else value


def holder_of(data: Any, path: FieldPath) -> tuple[Any, FieldPath]:
    """The mapping or list with the last step of the path. A short form, such as `driver: sim`, cuts the path short."""
    for depth, step in enumerate(path[:-1]):
        if isinstance(data, dict):
            inner = data.get(step)
        else:
            inner = data[step] if isinstance(step, int) and step < len(data) else None
        if not isinstance(inner, list if isinstance(path[depth + 1], int) else dict):
            return data, path[: depth + 1]
        data = inner
    return data, path


def drop_empty(data: Any, fault: FieldError) -> bool:
    """An empty value reads as left out."""
    # An empty label or count is an error instead, since leaving it out would change where groups run.
    known = not fault.unknown and (fault.path == fault.field or fault.field[-1] == "annotations")
    if fault.details["input"] is not None or not known:
        return False
    holder, path = holder_of(data, fault.path)
    if not isinstance(holder, dict) or path != fault.path:
        return False
    if path == ("spec",):
        holder["spec"] = {}
    else:
        holder.pop(path[-1], None)
    return True


@lru_cache(maxsize=256)
def _meant(key: str, owner: type[BaseModel]) -> str | None:
    by_lower = {valid.lower(): valid for valid in keys_of(owner)}
    close = [] if looks_secret(key) else get_close_matches(key.lower()[:64], by_lower, n=1, cutoff=0.7)
    return by_lower[close[0]] if close else None


def respell(data: Any, fault: FieldError) -> FieldPath | None:
    """Give an unknown key's value to the key that was plainly meant, and say which; else drop it."""
    path = fault.path
    holder, reached = holder_of(data, path)
    if reached != path:
        # One member alone need not be in a list.
        holder, reached = holder_of(data, (*reached, path[-1]))
    if not isinstance(holder, dict):
        return None
    value, meant = holder.pop(path[-1], None), _meant(str(path[-1]), fault.owner)
    if meant is None or meant in holder:
        return None
    holder[meant] = value
    return (*path[:-1], meant)


def patch(data: Any, fault: FieldError) -> tuple[FieldPath, Any]:
    """Replace or drop a wrong value. Returns the path to what was lost, and its value."""
    holder, path = holder_of(data, fault.field)
    key, model = path[-1], fault.inner.__name__ if fault.inner else ""
    if isinstance(holder, list):
        lost, holder[key] = holder[key], {}  # type: ignore[index]
        return path, lost
    if fault.details["type"] == "value_error" and model in _CONTRADICTIONS:
        if model == "ResourceGroupSpec" and holder[key].get("members") is None:
            holder[key]["members"] = ()
            holder[key].pop("placement", None)
            return (*path, "members"), None
        return (*path, _CONTRADICTIONS[model]), holder[key].pop(_CONTRADICTIONS[model], None)
    lost = holder.pop(key, None)
    for name in (f"{fault.owner.__name__}.{key}", str(key)):
        if name in _STAND_INS:
            holder[key] = copied(_STAND_INS[name])
            return path, lost
    if fault.details["type"] == "missing" and len(path) > 2:
        return patch(data, fault._replace(field=path[:-1], inner=None, details={**fault.details, "type": "lost"}))
    return path, lost
