"""Colour and align text for a terminal. All of it passes through `visible`, which escapes control characters."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple
from unicodedata import combining, east_asian_width

from reconciler.render.wording.phrases import visible

Tone = Literal["plain", "bold", "dim", "red", "green", "yellow", "cyan"]

_ANSI: dict[Tone, int] = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "cyan": 36}

# A longer cell runs over instead of pushing every other row's columns off the screen.
_WIDEST_COLUMN = 44


class TableRow(NamedTuple):
    cells: Sequence[str]
    tone: Tone = "plain"
    """The colour of the first cell."""
    note: str = ""
    """A second line, under the second column."""


@dataclass(frozen=True, slots=True)
class Terminal:
    colour: bool

    def line(self, text: str, tone: Tone = "plain") -> str:
        return self._paint(visible(text), tone)

    def section(self, title: str, lines: list[str]) -> list[str]:
        return [self.line(title, "bold"), *lines] if lines else []

    def table(self, rows: Sequence[TableRow], align: str, header: Sequence[str] = (), indent: str = "  ") -> list[str]:
        """`align` has `<` or `>` for each column. A column that is empty in every row is left out."""
        if not rows:
            return []
        columns = []
        for position, cells in enumerate(zip(*(row.cells for row in rows), strict=True)):
            if any(cells):
                columns.append(_pad([header[position], *cells] if header else cells, align[position]))
        under = indent + " " * (len(columns[0][0]) + 2)
        padded = zip(*columns, strict=True)
        lines = [indent + self._paint("  ".join(next(padded)).rstrip(), "dim")] if header else []
        for row, (first, *rest) in zip(rows, padded, strict=True):
            lines.append(f"{indent}{self._paint(first, row.tone)}  {'  '.join(rest)}".rstrip())
            if row.note:
                lines.append(under + self.line(row.note, "dim"))
        return lines

    def _paint(self, text: str, tone: Tone) -> str:
        return f"\x1b[{_ANSI[tone]}m{text}\x1b[0m" if self.colour and tone != "plain" else text


def page(sections: Iterable[list[str]]) -> str:
    """Sections with a blank line between them."""
    return "\n".join("\n".join(lines) + "\n" for lines in sections if lines)


def _pad(cells: Sequence[str], align: str) -> list[str]:
    shown = {cell: visible(cell) for cell in set(cells)}
    widths = {cell: _width(text) for cell, text in shown.items()}
    column = max((width for width in widths.values() if width <= _WIDEST_COLUMN), default=0)
    for cell, text in shown.items():
        space = " " * (column - widths[cell])
        shown[cell] = space + text if align == ">" else text + space
    return [shown[cell] for cell in cells]


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(0 if combining(char) else 2 if east_asian_width(char) in "WF" else 1 for char in text)
