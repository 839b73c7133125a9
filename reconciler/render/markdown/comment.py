"""Escape users' text for Markdown, and cut sections down to fit one GitHub comment."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from reconciler.render.wording.phrases import count, shorten, visible

LIMIT = 65_536

# Bytes kept free for the notes on what was left out, and for a pipeline to add a marker or a link.
_RESERVE = 1_500
_FIRST_SHARE = 4_000
_LONGEST_CELL = 300

_PLAIN_NAME = re.compile(r"[\w.,/\[\] -]+(?::\d+)?", re.A)
_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;", "|": "&#124;"}
_SPECIAL = re.compile(
    r"(?P<range>(?<=\w)\[[\d,-]+\](?![(\[:]))"
    r"|(?P<linking>[@#]|:(?=[\w/+-]+:|//)(?<!\d:)|:(?=//)|(?i:www(?=\.)|\bGH(?=-\d)))"
    r"|(?<![^\W_])_|_(?![^\W_])|[\\`*\[\]~$&<>|]"
)


class Section(NamedTuple):
    title: str
    noun: str
    """What each line describes, as in `3 more groups left out`."""
    importance: int
    """When space runs out, the sections with the highest number lose their lines first."""
    size: int
    lines: Iterable[str]
    """Most important first. May be lazy, so that lines that do not fit are never built."""
    header: str = ""


def prose(text: str, longest: int = _LONGEST_CELL) -> str:
    """Escape text for use anywhere but at the start of a line."""
    return _SPECIAL.sub(_escape, visible(shorten(text, longest)))


def _escape(match: re.Match[str]) -> str:
    if match["range"]:
        return match[0]
    if match["linking"]:
        # GitHub finds mentions, references, links and emoji after undoing escapes. A zero-width space stops it.
        return f"{match[0]}&#8203;"
    return _ENTITIES.get(match[0]) or f"\\{match[0]}"


def name(text: str) -> str:
    text = shorten(text, _LONGEST_CELL)
    return f"`{text}`" if _PLAIN_NAME.fullmatch(text.removesuffix("…")) else prose(text)


def row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def header(align: str, *titles: str) -> str:
    """`align` has `<` or `>` for each column."""
    return row(*titles) + "\n" + row(*("--:" if side == ">" else "---" for side in align))


def fit(opening: str, sections: Sequence[Section]) -> str:
    """Each section first gets a small share, so that none crowds the others out; then the most important fill up."""
    sections = [section for section in sections if section.size]
    heads = [f"\n#### {section.title}\n\n" + (section.header and section.header + "\n") for section in sections]
    room = LIMIT - _RESERVE - _size(opening) - sum(map(_size, heads))
    kept: list[list[str]] = [[] for _ in sections]
    sources = [iter(section.lines) for section in sections]
    waiting = [next(source, None) for source in sources]
    for share in (_FIRST_SHARE, LIMIT):
        for at in sorted(range(len(sections)), key=lambda at: sections[at].importance):
            spent = 0
            while spent < share and (line := waiting[at]) is not None and (size := _size(line)) <= room:
                kept[at].append(line + "\n")
                room, spent, waiting[at] = room - size, spent + size, next(sources[at], None)
    parts = [opening + "\n"]
    for section, head, lines in zip(sections, heads, kept, strict=True):
        parts += [head, *lines]
        if missing := section.size - len(lines):
            parts.append(_left_out(missing, section.noun))
    return "".join(parts)


def fenced(text: str) -> str:
    """Text that is already laid out, as a code block."""
    lines = [shorten(line, 2 * _LONGEST_CELL) for line in text.splitlines()]
    fence = "`" * max([3, *(len(run) + 1 for line in lines for run in re.findall("`+", line))])
    room, kept = LIMIT - _RESERVE - 2 * len(fence), []
    for line in lines:
        if (room := room - _size(line)) < 0:
            break
        kept.append(line)
    missing = len(lines) - len(kept)
    return "\n".join([f"{fence}text", *kept, fence, _left_out(missing, "line") if missing else ""])


def _left_out(number: int, noun: str) -> str:
    return f"\n_{count(number, f'more {noun}')} left out to fit one comment; `--output json` has everything._\n"


def _size(line: str) -> int:
    return len(line.encode()) + 1
