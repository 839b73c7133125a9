"""Read a spreadsheet's CSV export: find its delimiter and header row, and recognise its columns by their headings."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

from reconciler.model.diagnostics import Origin, refusal

_LIMIT = r"(?:max)?(?:power)?(?:limit|capacity|rating|budget|power|max)"
_FEED = r"(?:power)?(?:feed|pdu|busway|circuit|parent)s?"
# Matched against a heading in lower case, with only its letters and digits. Group 1 tells feed A from feed B.
_COLUMNS = {
    "node": r"(?:node|host|server|system|machine|device)?(?:name|id)s?|(?:node|host|server|system|machine|device)s?",
    "rack": r"(?:rack|cabinet)(?:name|id|no|number)?",
    "model": r"(?:device|server|node|system|hardware)?(?:model|type)(?:name)?|hardware|sku",
    "bmc": r"(?:bmc|ipmi|redfish|idrac|ilo|oob)(?:ip|host|hostname)?(?:address|addr|url)?|address|url",
    "credentials": r"credentials",
    "rack limit": rf"(?:rack|cabinet){_LIMIT}?",
    "feed": rf"{_FEED}([a-z]|\d+)?|([a-z]|primary|secondary){_FEED}",
    "feed limit": rf"{_FEED}([a-z]|\d+)?{_LIMIT}?|([a-z]|primary|secondary){_FEED}{_LIMIT}?",
}
_UNIT = re.compile(r"(?<![a-z])(?:in\s+)?([km] ?w|w|watts|kva|va|amps)\W*$", re.I)
_EMPTY_CELLS = {"-", "–", "—", "n/a", "#n/a", "na", "null", "none"}
_MAX_HEADER_LINE = 50


class Column(NamedTuple):
    heading: str
    role: str = ""
    side: str = ""
    """Which of several feeds it is about, such as `a` for the heading "Feed A"."""
    unit: str = ""


class CsvTable(NamedTuple):
    columns: list[Column]
    rows: list[tuple[int, list[str]]]
    """Each row's line number and cells, padded to the number of columns."""


def read_table(text: str, file: str) -> CsvTable:
    declared = re.match(r'"?sep=(.)"?[^\n]*\n', text, re.I)
    if declared:
        text = "\n" + text[declared.end() :]
    top = "\n".join(text.split("\n", _MAX_HEADER_LINE)[:_MAX_HEADER_LINE])
    best: tuple[int, str, int, list[Column]] = 1, "", 0, []
    for delimiter in declared[1] if declared else ",;\t|":
        for line, cells in _rows(top, delimiter, file, strict=False):
            columns = [_recognise_column(cell) for cell in cells]
            roles = {column.role for column in columns} - {""}
            if "node" in roles and len(roles) > best[0]:
                best = len(roles), delimiter, line, columns
    _, delimiter, start, columns = best
    if not columns:
        message = "no header row was found; expected a column named node, and others such as rack, model, feeds and bmc"
        raise refusal("import", message, Origin(file, 1))
    headings = [column.heading for column in columns]
    rows = [
        (line, ["" if cell.lower() in _EMPTY_CELLS else cell for cell in cells] + [""] * (len(columns) - len(cells)))
        for line, cells in _rows(text, delimiter, file, strict=True)
        if line > start and any(cells) and cells != headings and not cells[0].startswith("# ")
    ]
    return CsvTable(columns, rows)


def _rows(text: str, delimiter: str, file: str, *, strict: bool) -> Iterator[tuple[int, list[str]]]:
    # The reader takes a space after a closing quote for a broken quote.
    text = re.sub(rf'" +(?={re.escape(delimiter)}|$)', '"', text, flags=re.M)
    reader, line = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=strict), 1
    try:
        for cells in reader:
            yield line, [_clean_cell(cell) for cell in cells]
            line = reader.line_num + 1
    except csv.Error as problem:
        if strict:
            raise refusal("import", f"not valid CSV: {problem}; check its quotes", Origin(file, line)) from None


def _clean_cell(cell: str) -> str:
    """Without invisible characters, or the marks that keep a spreadsheet from reading text as a number."""
    cell = re.sub("[\u200b\ufeff\x1a]", "", unicodedata.normalize("NFKC", cell)).strip()
    return re.sub(r'^="(.*)"$', r"\1", cell).removeprefix("'")


def _recognise_column(heading: str) -> Column:
    unit = _UNIT.search(heading)
    key = re.sub(r"[\W_]", "", re.sub(r"\(.*\)", "", heading[: unit.start()] if unit else heading).lower())
    for role, pattern in _COLUMNS.items():
        if (match := re.fullmatch(pattern, key)) and (not unit or role.endswith("limit")):
            side = next(filter(None, match.groups()), "")
            return Column(heading, role, side, re.sub("(?i)atts| ", "", unit[1]) if unit else "")
    return Column(heading)
