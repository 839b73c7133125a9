"""Validate one document against its kind's model, and report every key and value that is wrong."""

import json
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
from reconciler.model.documents.envelope import API_VERSION, KINDS
from reconciler.model.names import did_you_mean, nearest
from reconciler.model.secrets import show_value

OTHER_TOOL_HINT = f"if the file belongs to another tool, list it in {IGNORE_FILE}"
_MAX_REPAIR_ROUNDS = 8
_KEYS_THAT_DEFINE_NAMES = {"name", "names", "nodes", "elements", "metadata", "spec"}


@dataclass(slots=True)
class ReadDocuments:
    """The documents that were read, and the errors found in them."""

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
    # Unlike deepcopy, this gives each alias a value of its own, so that a patch changes one place only.
    unshared = json.loads(json.dumps({**data, "kind": kind}, default=str))
    into.entries.append(_report_and_repair(kind, unshared, position, into))


def _guess_kind(data: Any, position: Position | None, into: ReadDocuments) -> str | None:
    """Report a kind that is missing or unknown, and return the kind that was probably meant."""
    kinds, guess = ", ".join(KINDS), None
    path: FieldPath = ()
    if not isinstance(data, Mapping) or not data.keys() & {"apiVersion", "kind"}:
        code = "not-a-document"
        message = f"expected a mapping with apiVersion, kind, metadata and spec; {OTHER_TOOL_HINT}"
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
        message += "" if ours else f"; {OTHER_TOOL_HINT}"
    into.problems.append(error(code, message, position.origin(path) if position else None))
    return guess


def _report_and_repair(kind: str, data: dict[str, Any], position: Position | None, into: ReadDocuments) -> RawDocument:
    """Report and patch, round after round, since pydantic shows some errors only once others are gone."""
    metadata = data.get("metadata")
    name = metadata.get("name") if isinstance(metadata, dict) else None
    original = RawDocument(kind, name if isinstance(name, str) else UNKNOWN, None, position)
    title = kind if original.name == UNKNOWN else f"{kind} {show_value(original.name)}"
    flaws: set[FieldPath] = set()
    corrected: set[FieldPath] = set()
    for _ in range(_MAX_REPAIR_ROUNDS):
        try:
            document = KINDS[kind].model_validate(data)
        except ValidationError as invalid:
            problems = [locate(KINDS[kind], details) for details in invalid.errors(include_url=False)]
        else:
            # A misspelt key that was left empty has had its error, though a later check may find it missing.
            flaws |= {path for path in corrected if repair.is_empty(data, path)}
            return RawDocument(kind, document.metadata.name, document, position, frozenset(flaws))
        if [problem for problem in problems if repair.drop_if_empty(data, problem)]:
            continue
        # What is wrong at or around an earlier patch follows from that patch.
        earlier = RawDocument(kind, UNKNOWN, None, None, frozenset(flaws | corrected))
        for problem in sorted(problems, key=lambda problem: not problem.unknown_key):
            if problem.details["type"] == "missing" and problem.path in corrected:
                continue
            if not earlier.flawed(*problem.path):
                code, message = describe(problem)
                into.problems.append(error(code, f"{title}: {message}", original.origin(problem.path)))
            if problem.unknown_key and (intended := repair.correct_spelling(data, problem)):
                corrected.add(intended)
                continue
            path, lost = (
                (problem.path, problem.details["input"]) if problem.unknown_key else repair.replace_value(data, problem)
            )
            flaws.add(path)
            if lost is not None and _may_define_names(kind, path, problem):
                into.lost.append(f"{kind} {lost}")
    if not flaws and not corrected:
        message = f"{title}: too many keys have no value; remove them"
        into.problems.append(error("invalid-value", message, original.origin(())))
    return original


def _may_define_names(kind: str, path: FieldPath, problem: FieldError) -> bool:
    """Whether the value that was removed may have held the name of a document, an element or a node."""
    if kind != "Topology":
        return path[0] == "metadata" and path[-1] in _KEYS_THAT_DEFINE_NAMES
    return path[-1] in _KEYS_THAT_DEFINE_NAMES or isinstance(path[-1], int) or (problem.unknown_key and len(path) <= 4)
