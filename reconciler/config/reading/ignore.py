"""Match paths against `.reconcilerignore`, which is written like `.gitignore`."""

import re
from typing import TYPE_CHECKING, NamedTuple

from reconciler.model.diagnostics import Origin, refusal

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

IGNORE_FILE = ".reconcilerignore"


class IgnoreRules(NamedTuple):
    files: "GitIgnoreSpec"
    folders: "GitIgnoreSpec"
    """Without trailing slashes. pathspec is made for files: asked about `a/`, it would match `a/**` and miss `!*/`."""


def parse_rules(text: str) -> IgnoreRules:
    from pathspec import GitIgnoreSpec  # Slow to import, and most configs have no ignore file.

    # Unlike git, accept a pattern that is indented or starts with `./`.
    lines = [re.sub(r"^(!?)\./", r"\1/", line.strip()) for line in text.split("\n")]
    try:
        return IgnoreRules(*map(GitIgnoreSpec.from_lines, (lines, [line.rstrip("/") for line in lines])))
    except (ValueError, re.error) as problem:
        raise refusal("syntax", f"{problem}; write patterns as in .gitignore", Origin(IGNORE_FILE)) from None


def ignored(rules: IgnoreRules | None, path: str, *, folder: bool) -> bool:
    return rules is not None and (rules.folders if folder else rules.files).match_file(path)
