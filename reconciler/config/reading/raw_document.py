"""Hold one document before the checks between documents: its value, its place, and which fields were invalid."""

from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter

from reconciler.config.reading.line_numbers import FieldPath, Lines
from reconciler.model.diagnostics import Origin
from reconciler.model.documents.envelope import AllocationDocument, Document, TopologyDocument, normalised

UNKNOWN = "(unknown)"
"""Stands in for a name that was missing or wrong, and has been reported."""


@dataclass(frozen=True, slots=True)
class Position:
    """A document's place in its file."""

    lines: Lines
    index: int
    start: Origin

    def origin(self, path: FieldPath) -> Origin:
        return Origin(self.start.file, self.lines.find(self.index, path)) if path else self.start


@dataclass(eq=False)
class RawDocument:
    kind: str
    name: str
    document: Document | None
    """With placeholders for invalid values, so that the rest can be checked. None if it was beyond repair."""
    position: Position | None
    flaws: frozenset[FieldPath] = frozenset()
    """The paths of the invalid values."""

    def origin(self, path: FieldPath) -> Origin | None:
        return self.position.origin(path) if self.position else None

    def flawed(self, *path: str | int) -> bool:
        """Whether this value, one above it or one inside it was wrong."""
        return bool(self.flaws) and (path in self._flaw_paths or any(path[:n] in self.flaws for n in range(len(path))))

    @cached_property
    def _flaw_paths(self) -> frozenset[FieldPath]:
        """Every path that leads to an invalid value."""
        return frozenset(flaw[:n] for flaw in self.flaws for n in range(len(flaw) + 1))

    @cached_property
    def normalised(self) -> str:
        document = self.document
        assert document is not None
        if isinstance(document, TopologyDocument):
            elements = tuple(sorted(document.spec.elements, key=attrgetter("name")))
            nodes = tuple(sorted(document.spec.nodes, key=attrgetter("names")))
            spec = document.spec.model_copy(update={"elements": elements, "nodes": nodes})
            document = document.model_copy(update={"spec": spec})
        elif isinstance(document, AllocationDocument):
            resources = {key: dict(sorted(counts.items())) for key, counts in sorted(document.spec.resources.items())}
            document = document.model_copy(update={"spec": document.spec.model_copy(update={"resources": resources})})
        return normalised(document)
