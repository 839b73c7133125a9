"""Collect the checks' errors and warnings, each with its document, field and line, and none that another caused."""

import re
from bisect import bisect
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property

from reconciler.config.reading.line_numbers import FieldPath
from reconciler.config.reading.raw_document import UNKNOWN, RawDocument
from reconciler.config.wording import show_path, show_some
from reconciler.model.diagnostics import Diagnostic, error, warning
from reconciler.model.names import did_you_mean, fold
from reconciler.model.secrets import show_value

# Comparing spellings is slow. Past this many comparisons, a name is compared only with its neighbours in order.
_COMPARISONS = 40_000


@dataclass(eq=False)
class Findings:
    diagnostics: list[Diagnostic]
    lost: list[str]
    """Text that failed to parse, so any name in it may exist after all. An empty one is an unreadable file."""
    _compared: int = 0
    _hints: dict[tuple[str, str], str] = field(default_factory=dict)
    _ordered: dict[str, list[str]] = field(default_factory=dict)

    def error(self, entry: RawDocument, path: FieldPath, code: str, message: str, item: str | None = None) -> None:
        """`path` starts at the document; `item` picks the line, where the value is a list of names."""
        if not (path and entry.flawed(*path)):
            origin = entry.origin((*path, item) if item else path)
            self.diagnostics.append(error(code, _sentence(entry, path, message), origin))

    def warning(self, entry: RawDocument, path: FieldPath, code: str, message: str, subject: str = "") -> None:
        if not entry.flawed(*path):
            found = warning(code, _sentence(entry, path, message), entry.origin(path))
            self.diagnostics.append(replace(found, subject=subject))

    def check_names(
        self, entry: RawDocument, path: FieldPath, names: Iterable[str], what: str, valid: Collection[str]
    ) -> None:
        """Report the `names` that are not in `valid`: up to four one by one, and more as one range."""
        wrong = [name for name in names if name not in valid and not self._may_be_in_lost_text(name)]
        for batch in [wrong] if len(wrong) > 4 else [[name] for name in wrong]:
            shown = show_value(fold(batch))
            allowed = f"expected one of {show_some(valid)}" if valid else "the config has none"
            message = f"names {shown}, which is not a known {what}{self._hint(batch[0], what, valid)}; {allowed}"
            self.error(entry, path, "dangling-name", message, batch[0])

    def may_have_lost(self, *kinds: str) -> bool:
        """Whether a document of these kinds may be missing, in part or whole, because of an error."""
        return any(not text or any(kind in text for kind in kinds) for text in self.lost)

    def _may_be_in_lost_text(self, name: str) -> bool:
        if name == UNKNOWN:
            return any(diagnostic.severity == "error" for diagnostic in self.diagnostics)
        if not self.lost:
            return False
        words = self._lost_words
        in_range = any(name[: digit.start()] + "[" in words for digit in re.finditer(r"\d", name))
        return "" in self.lost or in_range or all(word in words for word in re.findall(r"[\w.-]+", name))

    @cached_property
    def _lost_words(self) -> set[str]:
        """The words in the text that failed to parse. A range such as `node[1-4]` gives `node[`."""
        return set(re.findall(r"[\w.-]+\[?", "\n".join(self.lost)))

    def _hint(self, name: str, what: str, valid: Collection[str]) -> str:
        if (what, name) not in self._hints:
            if self._compared + len(valid) > _COMPARISONS:
                if what not in self._ordered:
                    self._ordered[what] = sorted(valid)
                at = bisect(self._ordered[what], name)
                valid = self._ordered[what][max(at - 2, 0) : at + 2]
            self._compared += len(valid)
            self._hints[what, name] = did_you_mean(name, valid)
        return self._hints[what, name]


def _sentence(entry: RawDocument, path: FieldPath, message: str) -> str:
    title = entry.kind if entry.name == UNKNOWN else f"{entry.kind} {entry.name}"
    return f"{title}: {show_path(path)} {message}" if path else f"{title} {message}"


def where(entry: RawDocument, path: FieldPath = ()) -> str:
    """Such as `Topology hall (hall.yaml:7)`, for a message about two documents that clash."""
    origin = entry.origin(path)
    return f"{entry.kind} {entry.name}" + (f" ({origin.file}:{origin.line})" if origin else "")
