"""Validate one document by itself, and report everything that is wrong with its shape."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from pydantic import ValidationError

from reconciler.config.reading import repair
from reconciler.config.reading.field_errors import FieldError, describe, locate
from reconciler.config.reading.ignore import IGNORE_FILE
from reconciler.config.reading.line_numbers import FieldPath
from reconciler.config.reading.raw_document import UNKNOWN, Position, RawDocument
from reconciler.model.diagnostics import Diagnostic, error
from reconciler.model.documents.envelope import API_VERSION, KINDS, Document
from reconciler.model.names import did_you_mean, nearest
from reconciler.model.secrets import show_value

FOREIGN = f"if the file belongs to another tool, list it in {IGNORE_FILE}"
_ROUNDS = 8
_DEFINING = {"name", "names", "nodes", "elements", "metadata", "spec"}


@dataclass(slots=True)
class ReadDocuments:
    """What some documents turned out to be."""

    entries: list[RawDocument] = field(default_factory=list)
    problems: list[Diagnostic] = field(default_factory=list)
    lost: list[str] = field(default_factory=list)
    """Text that could not be understood and may define names, which must then not be called dangling."""


def read_document(data: Any, position: Position | None, into: ReadDocuments) -> None:
    kind = data.get("kind") if isinstance(data, Mapping) else None
    if type(kind) is str and kind in KINDS:
        try:
            document = KINDS[kind].model_validate(data)
        except ValidationError:
            pass
        else:
            into.entries.append(RawDocument(kind, document.metadata.name, document, position))
            return
    elif not (kind := _guess_kind(data, position, into)):
        into.lost.append(str(data))
        return
    into.entries.append(_salvage(kind, repair.copied({**data, "kind": kind}), position, into))


def _guess_kind(data: Any, position: Position | None, into: ReadDocuments) -> str | None:
    kinds, guess = ", ".join(KINDS), None
    path: FieldPath = ()
    if not isinstance(data, Mapping) or not data.keys() & {"apiVersion", "kind"}:
        code, message = "not-a-document", f"expected a mapping with apiVersion, kind, metadata and spec; {FOREIGN}"
    elif data.get("kind") is None:
        typo = nearest("kind", (str(key) for key in data.keys() - {"kind", "apiVersion", "metadata", "spec"}))
        code, path = "unknown-key" if typo else "missing-key", (typo,) if typo else ()
        cause = f"unknown key {show_value(typo)} (did you mean kind?)" if typo else "kind is required"
        message = f"{cause}; expected kind to be one of {kinds}"
    else:
        kind, version = show_value(data["kind"]), str(data.get("apiVersion", API_VERSION))
        ours = version.startswith(("reconciler", "urcf."))
        code, path, guess = "unknown-kind", ("kind",), nearest(kind, KINDS) if ours else None
        message = f"unknown kind {kind}{did_you_mean(kind, KINDS) if ours else ''}; expected one of {kinds}"
        message += "" if ours else f"; {FOREIGN}"
    into.problems.append(error(code, message, position.origin(path) if position else None))
    return guess


def _salvage(kind: str, data: dict[str, Any], position: Position | None, into: ReadDocuments) -> RawDocument:
    metadata = data.get("metadata")
    name = metadata.get("name") if isinstance(metadata, dict) else None
    entry = RawDocument(kind, name if isinstance(name, str) else UNKNOWN, None, position)
    title = kind if entry.name == UNKNOWN else f"{kind} {show_value(entry.name)}"
    flaws: set[FieldPath] = set()
    respelt: set[FieldPath] = set()
    for _ in range(_ROUNDS):
        document, faults = _validate(kind, data)
        if document:
            return RawDocument(kind, document.metadata.name, document, position, frozenset(flaws))
        if [fault for fault in faults if repair.drop_empty(data, fault)]:
            continue
        # What is wrong at or around an earlier patch follows from that patch.
        earlier = RawDocument(kind, UNKNOWN, None, None, frozenset(flaws | respelt))
        for fault in sorted(faults, key=lambda fault: not fault.unknown):
            missing = fault.details["type"] == "missing"
            if missing and fault.path in respelt:
                continue
            if not earlier.flawed(*fault.path):
                code, message = describe(fault)
                into.problems.append(error(code, f"{title}: {message}", entry.origin(fault.path)))
            if fault.unknown and (meant := repair.respell(data, fault)):
                respelt.add(meant)
                continue
            path, lost = (fault.path, fault.details["input"]) if fault.unknown else repair.patch(data, fault)
            flaws.add(path)
            if lost is not None and _may_define(kind, path, fault):
                into.lost.append(f"{kind} {lost}")
    if not flaws:
        into.problems.append(error("invalid-value", f"{title}: too many empty values", entry.origin(())))
    return entry


def _may_define(kind: str, path: FieldPath, fault: FieldError) -> bool:
    if kind != "Topology":
        return path[0] == "metadata" and path[-1] in _DEFINING
    return path[-1] in _DEFINING or isinstance(path[-1], int) or (fault.unknown and len(path) <= 4)


def _validate(kind: str, data: dict[str, Any]) -> tuple[Document | None, list[FieldError]]:
    try:
        return KINDS[kind].model_validate(data), []
    except ValidationError as invalid:
        return None, [locate(KINDS[kind], details) for details in invalid.errors(include_url=False)]
