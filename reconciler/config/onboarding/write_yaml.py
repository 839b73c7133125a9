"""Write documents as compact YAML that is easy to edit by hand, for `import` and `discover`."""

import io
import re
from collections.abc import Iterable, Mapping
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from reconciler.model.documents.envelope import API_VERSION
from reconciler.model.names import expand, fold

_TAG = "tag:yaml.org,2002:"
_NEEDS_NO_QUOTES = re.compile(r"[A-Za-z][\w./-]*|\d+(\.\d+)?(W|kW|MW|%)", re.A)
_YAML_KEYWORDS = {"y", "n", "yes", "no", "on", "off", "true", "false", "null"}
_WIDTH = 116


def document(kind: str, name: str, spec: Mapping[str, Any]) -> dict[str, Any]:
    return {"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": name}, "spec": spec}


def power(watts: float) -> str:
    """`30kW` where that is exact and short, else watts."""
    if watts >= 1000 and watts % 100 == 0:
        return f"{watts / 1000:.1f}".removesuffix(".0") + "kW"
    return f"{watts:.3f}".rstrip("0").removesuffix(".") + "W"


def dump_documents(documents: Iterable[Mapping[str, Any]]) -> str:
    """Node entries that differ only in their names become one entry with a range. None is left out."""
    stream = io.StringIO()
    yaml = YAML(typ="safe", pure=True)
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.width = 2**20
    yaml.allow_unicode = True
    yaml.serialize_all([_yaml_node(_merge_alike_nodes(item), 0) for item in documents], stream)
    return stream.getvalue()


def _merge_alike_nodes(item: Mapping[str, Any]) -> Mapping[str, Any]:
    if item.get("kind") != "Topology" or not item["spec"].get("nodes"):
        return item
    alike: dict[str, tuple[list[str], dict[str, Any]]] = {}
    for entry in item["spec"]["nodes"]:
        rest = {key: value for key, value in entry.items() if key != "names"}
        names = expand([entry["names"]] if isinstance(entry["names"], str) else entry["names"])
        alike.setdefault(repr(sorted(rest.items())), ([], rest))[0].extend(names)
    nodes = [{"names": fold(names), **rest} for names, rest in alike.values()]
    return {**item, "spec": {**item["spec"], "nodes": nodes}}


def _yaml_node(value: Any, depth: int) -> Node:
    if isinstance(value, Mapping):
        pairs = [(_yaml_node(key, 0), _yaml_node(item, depth + 1)) for key, item in value.items() if item is not None]
        inline = depth > 1 and len(str(value)) + 2 * depth <= _WIDTH
        return MappingNode(_TAG + "map", pairs, flow_style=inline)
    if isinstance(value, list | tuple):
        inline = not any(isinstance(item, Mapping) for item in value)
        return SequenceNode(_TAG + "seq", [_yaml_node(item, depth + 1) for item in value], flow_style=inline)
    if isinstance(value, bool | int | float):
        return ScalarNode(_TAG + type(value).__name__, str(value).lower())
    text = str(value)
    plain = _NEEDS_NO_QUOTES.fullmatch(text) and text.lower() not in _YAML_KEYWORDS
    return ScalarNode(_TAG + "str", text, style=None if plain else '"')
