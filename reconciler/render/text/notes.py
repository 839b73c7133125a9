"""Build the lines that follow a table of text: the diagnostics, and a count of what was left out."""

from collections.abc import Iterable

from reconciler.model.diagnostics import Diagnostic
from reconciler.render.text.terminal import Terminal, Tone
from reconciler.render.wording.phrases import count, place_of

_SEVERITY_TONES: dict[str, Tone] = {"error": "red", "warning": "yellow", "info": "cyan"}


def more_line(terminal: Terminal, number: int, noun: str, indent: str = "  ") -> list[str]:
    return [terminal.line(f"{indent}and {count(number, noun)}; --output json lists them", "dim")] if number > 0 else []


def diagnostic_lines(terminal: Terminal, diagnostics: Iterable[Diagnostic]) -> list[str]:
    lines = []
    for diagnostic in diagnostics:
        place = place_of(diagnostic)
        severity = terminal.line(f"{diagnostic.severity}:", _SEVERITY_TONES[diagnostic.severity])
        lines.append(
            f"{terminal.line(f'{place}: ', 'bold') if place else ''}{severity} {terminal.line(diagnostic.message)}"
        )
    return lines
