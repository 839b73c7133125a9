"""Render diagnostics as GitHub Actions annotations, which show on the lines of a pull request."""

import posixpath
from collections.abc import Iterable

from reconciler.model.diagnostics import Diagnostic
from reconciler.render.wording.phrases import visible

_COMMANDS = {"error": "error", "warning": "warning", "info": "notice"}


def annotations(diagnostics: Iterable[Diagnostic], prefix: str) -> str:
    """GitHub workflow commands. `prefix` is the config folder's path in the repository."""
    lines = []
    for diagnostic in diagnostics:
        file = diagnostic.file and posixpath.normpath(posixpath.join(prefix, diagnostic.file))
        properties = {"file": file, "line": file and diagnostic.line, "title": diagnostic.code}
        listed = ",".join(
            f"{key}={_command_data(str(value)).replace(':', '%3A').replace(',', '%2C')}"
            for key, value in properties.items()
            if value
        )
        lines.append(f"::{_COMMANDS[diagnostic.severity]} {listed}::{_command_data(diagnostic.message)}\n")
    return "".join(lines)


def _command_data(text: str) -> str:
    return visible(text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A"))
