"""Find the line of a key or value. The file is parsed again for this, so a valid config never pays for it."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from ruamel.yaml.events import AliasEvent, CollectionEndEvent, DocumentStartEvent, MappingStartEvent, ScalarEvent

from reconciler.config.reading.yaml_events import consume
from reconciler.config.reading.yaml_values import MERGE_KEY
from reconciler.model import names

FieldPath = tuple[str | int, ...]


@dataclass(slots=True)
class _NodeLines:
    line: int
    text: str = ""
    children: dict[str | int, "_NodeLines"] = field(default_factory=dict)
    by_name: dict[str, "_NodeLines"] | None = None

    def child(self, step: str | int) -> "_NodeLines | None":
        """A name also finds the key or list item whose range holds it."""
        if step in self.children or isinstance(step, int):
            return self.children.get(step)
        if self.by_name is None:
            self.by_name = {}
            for key, spot in self.children.items():
                with suppress(ValueError):
                    self.by_name |= dict.fromkeys(names.expand([key if isinstance(key, str) else spot.text]), spot)
        return self.by_name.get(step)


@dataclass(eq=False)
class Lines:
    """The lines of one file, which is known to parse."""

    file: str
    text: str

    def find(self, document: int, path: FieldPath) -> int:
        """The line of as much of the path as is written."""
        spot = self._documents[document]
        for step in path:
            spot = spot.child(step) or spot
        return spot.line

    @cached_property
    def _documents(self) -> list[_NodeLines]:
        return consume(self.text, self.file, _documents)


def _documents(events: Iterator[Any]) -> list[_NodeLines]:
    return [_spot(next(events), events, {}) for event in events if type(event) is DocumentStartEvent]


def _spot(event: Any, events: Iterator[Any], anchors: dict[str, _NodeLines]) -> _NodeLines:
    spot = _NodeLines(event.start_mark.line + 1)
    if type(event) is AliasEvent:
        return _NodeLines(spot.line, anchors[event.anchor].text, anchors[event.anchor].children)
    if type(event) is ScalarEvent:
        spot.text = event.value
    else:
        while not isinstance(inner := next(events), CollectionEndEvent):
            item = _spot(inner, events, anchors)
            if type(event) is MappingStartEvent:
                _put(spot, item, _spot(next(events), events, anchors))
            else:
                spot.children[len(spot.children)] = item
    if event.anchor:
        anchors[event.anchor] = spot
    return spot


def _put(mapping: _NodeLines, key: _NodeLines, value: _NodeLines) -> None:
    if key.text != MERGE_KEY:
        mapping.children[key.text] = _NodeLines(key.line, value.text, value.children)
        return
    for source in value.children.values() if 0 in value.children else [value]:
        mapping.children = source.children | mapping.children
