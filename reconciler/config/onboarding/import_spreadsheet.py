"""Import a spreadsheet with a row for each node."""

import re
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from reconciler.config.onboarding.csv_table import Column, CsvTable, read_table
from reconciler.config.onboarding.imported_site import ImportedTopology, ImportResult, read_text
from reconciler.model.diagnostics import Diagnostic, Origin, Refusal, error, refusal
from reconciler.model.names import expand
from reconciler.model.secrets import show_value
from reconciler.model.units import parse_watts

_MIN_PLAUSIBLE_WATTS = 1000
_SINGLE_COLUMN_ROLES = ("node", "rack", "model", "bmc", "credentials", "rack limit")


class _NodeRow(NamedTuple):
    rack: str
    model: str
    feeds: tuple[str, ...]
    bmc: str
    credentials: str


def from_csv(file: Path) -> ImportResult:
    imported = ImportedTopology(str(file))
    table = _drop_duplicate_columns(read_table(read_text(file), str(file)), imported)
    rows, limits = _read_rows(table, imported)
    racks: dict[str, set[tuple[str, ...]]] = defaultdict(set)
    for row in rows.values():
        if row.rack:
            # A merged cell is saved in its first row only, so a row with no feeds takes its rack's.
            racks[row.rack] |= {row.feeds} - {()}
    for feed in sorted({feed for row in rows.values() for feed in row.feeds}):
        imported.add_element(feed, [], limits.get(feed))
    for rack, feeds in sorted(racks.items()):
        if len(feeds) > 1:
            message = "its nodes are on different feeds, so those are their parents, and no rack limit covers them"
            imported.note("not-imported", rack, message)
        else:
            imported.add_element(rack, list(*feeds), limits.get(rack))
    for name, row in sorted(rows.items()):
        parents = [row.rack] if row.rack and len(racks[row.rack]) < 2 else list(row.feeds)
        if racks and not row.rack:
            imported.note("no-rack", name, "no rack is given (is the cell merged?), so no rack limit covers it")
        imported.add_node(name, row.model, parents, row.bmc, row.credentials, {"rack": row.rack} if row.rack else {})
        for feed in row.feeds if len(row.feeds) > 1 else ():
            imported.note(
                "redundancy", feed, "if the site must survive losing one of these, list them in surviveLossOf"
            )
    return imported.finish("imported", [])


def _drop_duplicate_columns(table: CsvTable, imported: ImportedTopology) -> CsvTable:
    """Of two columns for one thing, such as `id` and `hostname`, use the first whose heading is specific."""
    columns = list(table.columns)
    for role in _SINGLE_COLUMN_ROLES:
        candidates = [index for index, column in enumerate(columns) if column.role == role]
        candidates.sort(key=lambda index: columns[index].heading.lower() in ("id", "type", "address", "url", "system"))
        for index in candidates[1:]:
            columns[index] = Column(columns[index].heading)
    for column in columns:
        if column.heading and not column.role:
            imported.note("not-imported", show_value(column.heading), "this column was not carried over")
    return table._replace(columns=columns)


def _read_rows(table: CsvTable, imported: ImportedTopology) -> tuple[dict[str, _NodeRow], dict[str, float]]:
    rows: dict[str, _NodeRow] = {}
    limits: dict[str, float] = {}
    problems: list[Diagnostic] = []
    for line, cells in table.rows:
        filled = [(column, cell) for column, cell in zip(table.columns, cells, strict=False) if cell]
        given = {column.role: cell for column, cell in filled}
        if not given.keys() & {"rack", "model", "bmc", "feed"} or re.match(r"(sub|grand )?totals?\b", cells[0], re.I):
            imported.note("not-imported", f"line {line}", "not a node, so left out", line)
            continue
        try:
            if any(cells[len(table.columns) :]):
                raise ValueError("the row has more cells than the header; quote a cell that holds the separator")
            if "node" not in given:
                raise ValueError("the row names no node")
            feeds = [
                (column.side, imported.name(feed))
                for column, cell in filled
                if column.role == "feed"
                for feed in _split_feeds(cell)
            ]
            rack = imported.name(given["rack"]) if "rack" in given else ""
            rest = given.get("bmc", ""), given.get("credentials", "")
            row = _NodeRow(rack, given.get("model", ""), tuple(sorted({feed for _, feed in feeds})), *rest)
            for name in expand([given["node"]]):
                if rows.setdefault(name, row) != row:
                    raise ValueError(f"{name} is also on an earlier row, with other values; expected each node once")
            for element, watts in _limits(filled, rack, feeds):
                if limits.setdefault(element, watts) != watts:
                    imported.note("conflict", element, "rows give different limits; the lowest was taken", line)
                    limits[element] = min(limits[element], watts)
        except ValueError as problem:
            problems.append(error("import", str(problem), Origin(imported.file, line)))
    if problems:
        raise Refusal(problems)
    if not rows:
        raise refusal("import", "there is no node under the header row", Origin(imported.file))
    return rows, limits


def _split_feeds(cell: str) -> list[str]:
    """`A, B`, `A/B` and `feed-a feed-b` are two feeds; `Feed A` is one."""
    feeds: list[str] = []
    for part in re.split(r"[,;|/+&\n]|\sand\s", cell):
        words = part.split()
        several = all(re.fullmatch(r"[A-Za-z]|[A-Za-z]\w*[-_\d]\S*", word) for word in words)
        feeds += words if several and len({len(word) > 1 for word in words}) < 2 else [part.strip()]
    return feeds


def _limits(filled: list[tuple[Column, str]], rack: str, feeds: list[tuple[str, str]]) -> list[tuple[str, float]]:
    limits = []
    for column, cell in filled:
        if column.role == "rack limit" and rack:
            limits.append((rack, _watts(column, cell)))
        elif column.role == "feed limit":
            limits += [(feed, _watts(column, cell)) for side, feed in feeds if column.side in ("", side)]
    return limits


def _watts(column: Column, cell: str) -> float:
    about = f"{column.heading} is {show_value(cell)}"
    text = re.sub(r"(?<=\d)[\s'’](?=\d{3}(?!\d))", "", cell)  # noqa: RUF001
    if re.search(r"\d,\d{3},|\d,\d{3}\.", text):
        text = text.replace(",", "")
    elif re.search(r"\d\.\d{3}[.,]", text):
        text = text.replace(".", "").replace(",", ".")
    elif re.match(r"[1-9]\d{0,2}[.,]\d{3}(?![\deE])", text):
        raise ValueError(f"{about}, which is ambiguous; write it with no thousands separator, or fewer decimals")
    bare = text[-1].isdigit()
    try:
        watts = parse_watts(text.replace(",", ".") + (column.unit if bare else ""))
    except ValueError as problem:
        raise ValueError(f"{about}; {problem}") from None
    if watts == 0 or (bare and not column.unit and watts < _MIN_PLAUSIBLE_WATTS):
        raise ValueError(f"{about}, too low to be watts; write the unit, as in 30kW, or put (kW) in the heading")
    return watts
