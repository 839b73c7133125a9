"""Match paths against `.reconcilerignore`, which is written like `.gitignore`."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

IGNORE_FILE = ".reconcilerignore"


class Rule(NamedTuple):
    parts: tuple[str, ...]
    folders_only: bool
    negated: bool


def parse_rules(text: str) -> tuple[Rule, ...]:
    rules = []
    for line in map(str.strip, text.split("\n")):
        if line and not line.startswith("#"):
            pattern = re.sub(r"\\(.)", lambda m: f"[{m[1]}]" if m[1] in "*?[" else m[1], line.removeprefix("!"))
            parts = [part for part in pattern.replace("[^", "[!").split("/") if part not in ("", ".")]
            if "/" not in pattern.rstrip("/"):
                parts.insert(0, "**")
            if parts[-1:] == ["**"]:
                parts.append("*")
            rules.append(Rule(tuple(parts), pattern.endswith("/"), line.startswith("!")))
    return tuple(rules)


def ignored(rules: Sequence[Rule], path: str, *, folder: bool) -> bool:
    """The last rule that matches decides. The caller does not look inside an ignored folder."""
    for rule in reversed(rules):
        if (folder or not rule.folders_only) and _matches(rule.parts, path.split("/")):
            return not rule.negated
    return False


def _matches(pattern: Sequence[str], parts: Sequence[str]) -> bool:
    reached = {0}
    for glob in pattern:
        if glob == "**":
            reached = set(range(min(reached), len(parts) + 1))
        else:
            reached = {at + 1 for at in reached if at < len(parts) and fnmatchcase(parts[at], glob)}
        if not reached:
            return False
    return len(parts) in reached
