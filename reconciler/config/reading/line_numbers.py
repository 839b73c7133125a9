"""Find the line of a key or value. The file is parsed again for this, so a valid config never pays for it.

ruamel.yaml's own node tree will not do: it gives an alias the line of its anchor, and refuses an anchor used twice.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from ruamel.yaml.events import AliasEvent, CollectionEndEvent, DocumentStartEvent, MappingStartEvent, ScalarEvent

from reconciler.config.reading.yaml_events import run_parser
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
            for key, node in self.children.items():
                with suppress(ValueError):
                    self.by_name |= dict.fromkeys(names.expand([key if isinstance(key, str) else node.text]), node)
        return self.by_name.get(step)


@dataclass(eq=False)
class Lines:
    """Looks up line numbers in one file, which is known to parse."""

    file: str
    text: str

    def find(self, document: int, path: FieldPath) -> int:
        """The line of as much of the path as is written."""
        node = self._documents[document]
        for step in path:
            node = node.child(step) or node
        return node.line

    @cached_property
    def _documents(self) -> list[_NodeLines]:
        return run_parser(self.text, self.file, _documents)


def _documents(events: Iterator[Any]) -> list[_NodeLines]:
    return [_read_node(next(events), events, {}) for event in events if type(event) is DocumentStartEvent]


def _read_node(event: Any, events: Iterator[Any], anchors: dict[str, _NodeLines]) -> _NodeLines:
    node = _NodeLines(event.start_mark.line + 1)
    if type(event) is AliasEvent:
        return _NodeLines(node.line, anchors[event.anchor].text, anchors[event.anchor].children)
    if type(event) is ScalarEvent:
        node.text = event.value
    else:
        while not isinstance(child_event := next(events), CollectionEndEvent):
            item = _read_node(child_event, events, anchors)
            if type(event) is MappingStartEvent:
                _add_key(node, item, _read_node(next(events), events, anchors))
            else:
                node.children[len(node.children)] = item
    if event.anchor:
        anchors[event.anchor] = node
    return node


def _add_key(mapping: _NodeLines, key: _NodeLines, value: _NodeLines) -> None:
    if key.text != MERGE_KEY:
        mapping.children[key.text] = _NodeLines(key.line, value.text, value.children)
        return
    for source in value.children.values() if 0 in value.children else [value]:
        mapping.children = source.children | mapping.children
