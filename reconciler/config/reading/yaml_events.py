"""Run a YAML parser over a text: the C one wherever it can, and with syntax errors put in an operator's words."""

import re
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from ruamel.yaml import YAML, CBaseLoader
from ruamel.yaml.error import YAMLError
from ruamel.yaml.events import ScalarEvent

from reconciler.model.diagnostics import Origin, Refusal, refusal

T = TypeVar("T")

# The C parser knows YAML 1.1. These are its complaints about what 1.2 allows.
_COLON = "found unexpected ':'"
_NEWER = (_COLON, "incompatible YAML document", "alphabetic or numeric character", "escape")
_INNER_COLON = re.compile(r"(?<=[^\s\"'\]}]):(?=[^\s,\[\]{}])")
_MASK = "\U000f003a"
_SMALL = 50_000

_CONFLICT = re.compile(r"^(?:<{7}|>{7})(?: .*)?$", re.M)
_QUOTED = re.compile(r"\"[^\"]*\"|'[^']*'|(?:^|\s)#.*")
_BARE_RANGE = re.compile(r"[\w.-]+\[\d[\d,\s-]*\][\w.-]*")


def consume(text: str, file: str, build: Callable[[Iterator[Any]], T]) -> T:
    """What `build` makes of the text's events. It is called again if one parser gives up and another takes over."""
    # YAML allows a byte-order mark before each document, as `cat` leaves them, but neither parser does.
    text = text.replace("\n\ufeff", "\n")
    if ("<<<<<<<" in text or ">>>>>>>" in text) and (marker := _CONFLICT.search(text)):
        origin = Origin(file, text.count("\n", 0, marker.start()) + 1)
        raise refusal("merge-conflict", f"a merge conflict marker ({marker[0][:7]}); resolve the conflict", origin)
    try:
        return build(c_events(text))
    except YAMLError as error:
        problem = error
    if _COLON in str(problem) and _MASK not in text:
        # Unquoted URLs and times in {braces} are common, and the Python parser is 25 times slower.
        try:
            return build(_unmasked(c_events(_INNER_COLON.sub(_MASK, text))))
        except YAMLError as error:
            problem = error
    if len(text) < _SMALL or "?" in _at(problem, text) or any(words in str(problem) for words in _NEWER):
        try:
            return build(YAML(typ="safe", pure=True).parse(text))
        except (YAMLError, AssertionError, ValueError, OverflowError) as error:
            # The Python parser asserts on a version it does not know, and lets chr() fail on a bad escape.
            problem = error if isinstance(error, YAMLError) else problem
    raise _explained(problem, text, file)


def c_events(text: str) -> Iterator[Any]:
    return iter(CBaseLoader(text).get_event, None)


def _unmasked(events: Iterator[Any]) -> Iterator[Any]:
    for event in events:
        if type(event) is ScalarEvent:
            event.value = event.value.replace(_MASK, ":")
        yield event


def _at(problem: YAMLError, text: str) -> str:
    mark = getattr(problem, "problem_mark", None)
    return _line(text, mark.line)[mark.column : mark.column + 1] if mark else ""


def _line(text: str, index: int) -> str:
    lines = text.split("\n", index + 1)
    return lines[index] if index < len(lines) else ""


def _explained(problem: YAMLError, text: str, file: str) -> Refusal:
    """The line itself is never quoted, since it may hold a secret."""
    mark, opened = getattr(problem, "problem_mark", None), getattr(problem, "context_mark", None)
    if mark is None:
        control = re.search(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f\ufffe\uffff]", text)
        at = control.start() if control else 0
        message = f"the control character U+{ord(text[at]):04X} is not allowed in YAML; delete it"
        return refusal("syntax", message, Origin(file, text.count("\n", 0, at) + 1))
    index, line = mark.line, _line(text, mark.line)
    bare = _QUOTED.sub("", line[max(mark.column - 300, 0) : mark.column + 300])
    cause, context = getattr(problem, "problem", ""), getattr(problem, "context", None) or ""
    if "\t" in line[: mark.column + 1]:
        message = "a tab is not allowed here; indent with spaces"
    elif line.startswith(("=======", "|||||||")):
        message = "a merge conflict marker; resolve the conflict"
    elif found := _BARE_RANGE.search(bare):
        message = f'a range inside [ ] or {{ }} must be quoted; quote it as "{found[0]}"'
    elif "{node}" in bare:
        message = 'a value with {node} must be quoted here; quote it, as in "https://{node}-bmc"'
    elif spaced := [n for n in (index - 1, index) if n >= 0 and re.search(r"(^ *|[:-])\xa0", _line(text, n))]:
        index = spaced[0]
        message = "a no-break space (U+00A0) is not a space in YAML; replace it with a plain one"
    elif opened and opened.line != mark.line and any(word in context for word in ("quoted", "flow", "simple key")):
        index, message = opened.line, f"not valid YAML: {context} that starts here, {cause} on line {mark.line + 1}"
    else:
        message = f"not valid YAML at column {mark.column + 1}: {cause}" + (f" ({context})" if context else "")
    return refusal("syntax", message, Origin(file, min(index, text.rstrip("\n").count("\n")) + 1))
