"""Parse YAML into events, with the fast C parser wherever it can be used, and explain syntax errors plainly."""

import re
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from ruamel.yaml import YAML, CBaseLoader
from ruamel.yaml.error import YAMLError
from ruamel.yaml.events import ScalarEvent
from ruamel.yaml.reader import ReaderError

from reconciler.model.diagnostics import Origin, Refusal, refusal

T = TypeVar("T")

# The C parser knows YAML 1.1. These are its complaints about what 1.2 allows.
_COLON_ERROR = "found unexpected ':'"
_YAML_1_2_ERRORS = (_COLON_ERROR, "incompatible YAML document", "alphabetic or numeric character", "escape")
_INNER_COLON = re.compile(r"(?<=[^\s\"'\]}]):(?=[^\s,\[\]{}])")
_HIDDEN_COLON = "\U000f003a"
_SHORT_TEXT = 50_000
"""A text up to this long is always tried with the slow Python parser too, whose messages are better."""

_CONFLICT_MARKER = re.compile(r"^(?:<{7}|>{7})(?: .*)?$", re.M)
_QUOTED_OR_COMMENT = re.compile(r"\"[^\"]*\"|'[^']*'|(?:^|\s)#.*")
_UNQUOTED_RANGE = re.compile(r"[\w.-]+\[\d[\d,\s-]*\][\w.-]*")


def run_parser(text: str, file: str, build: Callable[[Iterator[Any]], T]) -> T:
    """Return `build(events)`. `build` is called again if one parser gives up and another takes over."""
    # YAML allows a byte-order mark before each document, as `cat` leaves them, but neither parser does.
    text = text.replace("\n\ufeff", "\n")
    if ("<<<<<<<" in text or ">>>>>>>" in text) and (marker := _CONFLICT_MARKER.search(text)):
        origin = Origin(file, text.count("\n", 0, marker.start()) + 1)
        raise refusal("merge-conflict", f"this line is a merge conflict marker ({marker[0][:7]}); resolve it", origin)
    try:
        return build(_c_events(text))
    except YAMLError as error:
        problem = error
    if _COLON_ERROR in str(problem) and _HIDDEN_COLON not in text:
        # Unquoted URLs and times in {braces} are common, and the Python parser is 25 times slower.
        # So hide those colons from the C parser, and put them back in the values.
        try:
            return build(_with_colons_restored(_c_events(_INNER_COLON.sub(_HIDDEN_COLON, text))))
        except YAMLError as error:
            problem = error
    may_be_yaml_1_2 = any(words in str(problem) for words in _YAML_1_2_ERRORS)
    if may_be_yaml_1_2 or _offending_character(problem, text) == "?" or len(text) < _SHORT_TEXT:
        try:
            return build(YAML(typ="safe", pure=True).parse(text))
        except (YAMLError, AssertionError, ValueError, OverflowError) as error:
            # The Python parser asserts on a version it does not know, and lets chr() fail on a bad escape.
            problem = error if isinstance(error, YAMLError) else problem
    raise _syntax_error(problem, text, file)


def _c_events(text: str) -> Iterator[Any]:
    loader = CBaseLoader(text)
    # The parts that we do not use refer back to the loader. The garbage collector is off during a load, so that cycle
    # would keep every file's parser buffers alive.
    loader.__dict__.clear()
    return iter(loader.get_event, None)


def _with_colons_restored(events: Iterator[Any]) -> Iterator[Any]:
    for event in events:
        if type(event) is ScalarEvent:
            event.value = event.value.replace(_HIDDEN_COLON, ":")
        yield event


def _offending_character(problem: YAMLError, text: str) -> str:
    mark = getattr(problem, "problem_mark", None)
    return _line(text, mark.line)[mark.column : mark.column + 1] if mark else ""


def _line(text: str, index: int) -> str:
    lines = text.split("\n", index + 1)
    return lines[index] if index < len(lines) else ""


def _syntax_error(problem: Any, text: str, file: str) -> Refusal:
    """The line itself is never quoted, since it may hold a secret."""
    if isinstance(problem, ReaderError):
        message = f"the control character U+{problem.character:04X} is not allowed in YAML; delete it"
        return refusal("syntax", message, Origin(file, text.count("\n", 0, text.find(chr(problem.character))) + 1))
    mark, opened = problem.problem_mark, problem.context_mark
    index, line = mark.line, _line(text, mark.line)
    unquoted = _QUOTED_OR_COMMENT.sub("", line[max(mark.column - 300, 0) : mark.column + 300])
    cause, context = problem.problem, problem.context or ""
    if "\t" in line[: mark.column + 1]:
        message = "a tab is not allowed here; indent with spaces"
    elif line.startswith(("=======", "|||||||")):
        message = "this line is a merge conflict marker; resolve it"
    elif found := _UNQUOTED_RANGE.search(unquoted):
        message = f'a range inside [ ] or {{ }} must be quoted; quote it as "{found[0]}"'
    elif "{node}" in unquoted:
        message = 'a value with {node} must be quoted here; quote it, as in "https://{node}-bmc"'
    elif spaced := [n for n in (index - 1, index) if n >= 0 and re.search(r"(^ *|[:-])\xa0", _line(text, n))]:
        index = spaced[0]
        message = "a no-break space (U+00A0) is not a space in YAML; replace it with a plain one"
    elif opened and opened.line != mark.line and any(word in context for word in ("quoted", "flow", "simple key")):
        index, message = opened.line, f"not valid YAML: {context} that starts here, {cause} on line {mark.line + 1}"
    else:
        message = f"not valid YAML at column {mark.column + 1}: {cause}" + (f" ({context})" if context else "")
    return refusal("syntax", message, Origin(file, min(index, text.rstrip("\n").count("\n")) + 1))
