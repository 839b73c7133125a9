"""Render what `doctor` found as text or JSON. In text, nodes with the same finding share a line."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import get_args

from reconciler.model.diagnostics import Diagnostic
from reconciler.model.names import fold
from reconciler.model.reports.doctor import Check, Status, Topic, healthy
from reconciler.render.json import FORMAT, diagnostic_object
from reconciler.render.text.terminal import TableRow, Terminal, Tone, page
from reconciler.render.wording.phrases import count

_TONES: dict[Status, Tone] = {"failed": "red", "warning": "yellow", "ok": "green", "skipped": "dim"}


def doctor_text(checks: Sequence[Check], *, colour: bool) -> str:
    terminal = Terminal(colour)
    rows = [
        TableRow((status, topic, fold(subjects), detail), _TONES[status])
        for (topic, status, detail), subjects in _folded(checks)
    ]
    return page([terminal.table(rows, "<<<<", indent=""), [terminal.line(_summary(checks), "bold")]])


def doctor_json(checks: Sequence[Check]) -> str:
    """The object that every command prints, with `healthy` and `checks` in place of `compliant`."""
    folded = _folded(checks)
    diagnostics = [
        Diagnostic("error" if status == "failed" else "warning", topic, f"{fold(subjects)}: {detail}")
        for (topic, status, detail), subjects in folded
        if status in ("failed", "warning")
    ]
    rows = [
        {"check": topic, "status": status, "names": sorted(subjects), "detail": detail}
        for (topic, status, detail), subjects in folded
    ]
    said = [diagnostic_object(diagnostic) for diagnostic in diagnostics]
    return json.dumps({"format": FORMAT, "diagnostics": said, "healthy": healthy(checks), "checks": rows}) + "\n"


def _folded(checks: Iterable[Check]) -> list[tuple[tuple[Topic, Status, str], list[str]]]:
    alike: dict[tuple[Topic, Status, str], list[str]] = defaultdict(list)
    for check in checks:
        alike[check.topic, check.status, check.detail].append(check.subject)
    topics, statuses = get_args(Topic), get_args(Status)
    return sorted(alike.items(), key=lambda item: (topics.index(item[0][0]), statuses.index(item[0][1]), min(item[1])))


def _summary(checks: Sequence[Check]) -> str:
    parts = []
    for noun, meters in (("node", False), ("meter", True)):
        own = [check for check in checks if (check.topic == "meter") == meters and check.status != "skipped"]
        if own:
            failed, warned = ({c.subject for c in own if c.status == status} for status in ("failed", "warning"))
            checked = count(len({check.subject for check in own}), noun)
            parts.append(f"{checked} checked: {len(failed)} failed, {len(warned - failed)} with warnings.")
    return " ".join(parts) or "Nothing to check: no node has a real driver and is online."
