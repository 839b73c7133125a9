"""Build dicts, lists and text from YAML events, within the size limits.

Scalars stay text, so that `010` and `no` survive as names. ruamel.yaml's own loader is not used because it takes over
twice as long, stops at the first duplicate key, and has no limit on what aliases expand to.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ruamel.yaml.events import (
    AliasEvent,
    DocumentStartEvent,
    MappingEndEvent,
    MappingStartEvent,
    ScalarEvent,
    SequenceEndEvent,
    SequenceStartEvent,
)

from reconciler.config.reading.yaml_events import run_parser
from reconciler.config.size_limits import MAX_ALIASED, MAX_DEPTH, MAX_RANGED
from reconciler.model import names
from reconciler.model.diagnostics import Diagnostic, Origin, Refusal, error, refusal

MERGE_KEY = "<<"
_NULLS = frozenset(("", "~", "null", "Null", "NULL"))
_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "null", "timestamp", "map", "seq")}


class Expansion(NamedTuple):
    """How many values a file's aliases expand to, and how many names its ranges do."""

    aliased: int = 0
    ranged: int = 0

    def plus(self, other: "Expansion") -> "Expansion":
        return Expansion(self.aliased + other.aliased, self.ranged + other.ranged)

    def check(self, origin: Origin) -> None:
        if self.aliased > MAX_ALIASED:
            raise refusal("too-large", f"aliases expand to more than the limit of {MAX_ALIASED:,} values", origin)
        if self.ranged > MAX_RANGED:
            raise refusal("too-large", f"ranges expand to more than the limit of {MAX_RANGED:,} names in all", origin)


class ParsedFile(NamedTuple):
    documents: list[tuple[Any, int]]
    """Each document's value and first line. An empty document's value is None."""
    problems: list[Diagnostic]
    """Errors that did not stop the parsing, such as duplicate keys."""
    expansion: Expansion


def parse(text: str, file: str) -> ParsedFile:
    return run_parser(text, file, lambda events: _ValueBuilder(events, file).stream())


@dataclass(slots=True)
class _ValueBuilder:
    events: Iterator[Any]
    file: str
    aliased: int = 0
    ranged: int = 0
    problems: list[Diagnostic] = field(default_factory=list)
    anchors: dict[str, Any] = field(default_factory=dict)
    sizes: dict[int, tuple[int, int, int, Any]] = field(default_factory=dict)

    def stream(self) -> ParsedFile:
        documents = []
        for event in self.events:
            if type(event) is DocumentStartEvent:
                self.anchors.clear()
                root = next(self.events)
                documents.append((self.value(root, 0), root.start_mark.line + 1))
        return ParsedFile(documents, self.problems, Expansion(self.aliased, self.ranged))

    def value(self, event: Any, depth: int) -> Any:
        kind = type(event)
        value: Any
        if kind is ScalarEvent:
            value = event.value
            if value in _NULLS:
                value = None if not event.style and not (event.tag or "").endswith(":str") else value
            elif "[" in value:
                self.count_expansion(0, names.count(value), event)
        elif kind is AliasEvent:
            return self.alias(event, depth)
        elif depth >= MAX_DEPTH:
            raise self.too_deep(event)
        elif kind is MappingStartEvent:
            value = self.mapping(depth + 1)
        else:
            assert kind is SequenceStartEvent
            value = []
            for item in self.events:
                if type(item) is SequenceEndEvent:
                    break
                value.append(self.value(item, depth + 1))
        if event.anchor is not None:
            self.anchors[event.anchor] = value
        if event.ctag is not None and event.tag not in _TAGS:
            tag = event.tag.replace("tag:yaml.org,2002:", "!!")
            raise refusal("syntax", f"the YAML tag {tag} is not supported; write a plain value", self.origin(event))
        return value

    def mapping(self, depth: int) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        events, read = self.events, self.value
        for event in events:
            if type(event) is MappingEndEvent:
                break
            # Nearly every key and value is plain text, which is not worth a call.
            if type(event) is not ScalarEvent or event.anchor or event.ctag or "[" in (key := event.value):
                key = self.key(event, depth)
            item = next(events)
            value = item.value if type(item) is ScalarEvent else ""
            if value in _NULLS or "[" in value or item.anchor or item.ctag:
                value = read(item, depth)
            if key in mapping:
                message = f"duplicate key {key}; expected each key once (put --- between documents)"
                self.problems.append(error("duplicate-key", message, self.origin(event)))
            elif key == MERGE_KEY:
                self.merge(merged, value, event)
            else:
                mapping[key] = value
        return merged | mapping if merged else mapping

    def key(self, event: Any, depth: int) -> str:
        if isinstance(key := self.value(event, depth), str):
            return key
        message = "a key must be plain text; quote a value that starts with { or ["
        raise refusal("syntax", message, self.origin(event))

    def merge(self, merged: dict[str, Any], value: Any, event: Any) -> None:
        for source in value if isinstance(value, list) else [value]:
            if not isinstance(source, dict):
                raise refusal("syntax", "the value of << must be a mapping, or a list of mappings", self.origin(event))
            for key, item in source.items():
                merged.setdefault(key, item)

    def alias(self, event: Any, depth: int) -> Any:
        if event.anchor not in self.anchors:
            message = f"the alias *{event.anchor} must come after the whole value of &{event.anchor}, in its document"
            raise refusal("syntax", message, self.origin(event))
        value = self.anchors[event.anchor]
        values, ranged, height = self.size(value)
        if depth + height > MAX_DEPTH:
            raise self.too_deep(event)
        self.count_expansion(values, ranged, event)
        return value

    def size(self, value: Any) -> tuple[int, int, int]:
        """How many values it holds, how many names its ranges do, and its depth. Long text counts as many values."""
        if not isinstance(value, dict | list):
            return 1 + len(value or "") // 32, names.count(value or ""), 0
        if id(value) not in self.sizes:
            parts = [self.size(part) for part in ([*value, *value.values()] if isinstance(value, dict) else value)]
            values, ranged, heights = zip((1, 0, 0), *parts, strict=True)
            # Holding the value keeps its id from being used again.
            self.sizes[id(value)] = sum(values), sum(ranged), max(heights) + 1, value
        return self.sizes[id(value)][:3]

    def count_expansion(self, aliased: int, ranged: int, event: Any) -> None:
        self.aliased += aliased
        self.ranged += ranged
        if self.aliased > MAX_ALIASED or self.ranged > MAX_RANGED:
            Expansion(self.aliased, self.ranged).check(self.origin(event))

    def too_deep(self, event: Any) -> Refusal:
        return refusal("too-large", f"nesting is deeper than the limit of {MAX_DEPTH} levels", self.origin(event))

    def origin(self, event: Any) -> Origin:
        return Origin(self.file, event.start_mark.line + 1)
