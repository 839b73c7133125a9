"""Collect the YAML files of a config folder, on disk or in a commit."""

import errno
import os
import stat
from collections import deque
from collections.abc import Iterable
from typing import NamedTuple, Protocol

from reconciler.config.reading.decode import decode
from reconciler.config.reading.ignore import IGNORE_FILE, ignored, parse_rules
from reconciler.config.size_limits import MAX_ENTRIES, MAX_FILE_BYTES, MAX_TOTAL_BYTES
from reconciler.model.diagnostics import Diagnostic, Origin, error, refusal


class FileTree(Protocol):
    """Where files are read from: the disk or a git commit. Every method raises OSError with the reason."""

    def names(self, folder: str) -> Iterable[str]: ...

    def resolve(self, folder: str, name: str) -> tuple[str, bool]:
        """The entry's path, and whether it is a folder. For a folder, links in the path are resolved."""

    def read(self, file: str) -> bytes:
        """Raises `too_large()` without reading a file over the limit."""


class ConfigFiles(NamedTuple):
    contents: dict[str, bytes]
    """By path from the config folder, in order."""
    problems: list[Diagnostic]


def too_large() -> OSError:
    return OSError(errno.EFBIG, f"it is larger than the size limit of {MAX_FILE_BYTES >> 20} MiB")


def is_yaml(name: str) -> bool:
    return name.lower().endswith((".yaml", ".yml"))


class Disk:
    """The file system. It takes paths as text, because pathlib would double the cost of a folder of small files."""

    def names(self, folder: str) -> Iterable[str]:
        return os.listdir(folder)  # noqa: PTH208

    def resolve(self, folder: str, name: str) -> tuple[str, bool]:
        path = f"{folder}/{name}"
        return (os.path.realpath(path), True) if stat.S_ISDIR(os.stat(path).st_mode) else (path, False)  # noqa: PTH116

    def read(self, file: str) -> bytes:
        status = os.stat(file)  # noqa: PTH116
        if not stat.S_ISREG(status.st_mode):
            raise OSError(errno.EINVAL, "it is not a regular file")
        if status.st_size > MAX_FILE_BYTES:
            raise too_large()
        with open(file, "rb", buffering=0) as stream:  # noqa: PTH123
            return stream.readall()


def collect(tree: FileTree, root: str) -> ConfigFiles:
    """A folder that links lead to twice is read once, so a loop does no harm."""
    try:
        rules = parse_rules(decode(tree.read(tree.resolve(root, IGNORE_FILE)[0]), IGNORE_FILE))
    except FileNotFoundError:
        rules = None
    except OSError as problem:
        raise refusal("unreadable", f"cannot read {IGNORE_FILE}: {problem.strerror}", Origin(IGNORE_FILE)) from None
    contents: dict[str, bytes] = {}
    problems: list[Diagnostic] = []
    waiting, seen, entries, size = deque([(root, "")]), {root}, 0, 0
    while waiting:
        folder, prefix = waiting.popleft()
        try:
            found = sorted(name for name in tree.names(folder) if not name.startswith("."))
        except OSError as problem:
            problems.append(_unreadable(prefix.rstrip("/") or ".", problem))
            continue
        entries += len(found)
        for name in found:
            if entries > MAX_ENTRIES or size > MAX_TOTAL_BYTES:
                limit = f"{MAX_ENTRIES:,} files or {MAX_TOTAL_BYTES >> 20} MiB of YAML"
                raise refusal("too-large", f"the config folder holds more than the limit of {limit}")
            shown = prefix + (name if name.isascii() else name.encode(errors="backslashreplace").decode())
            try:
                path, is_folder = tree.resolve(folder, name)
                if ignored(rules, shown, folder=is_folder):
                    continue
                if is_folder and path not in seen:
                    seen.add(path)
                    waiting.append((path, shown + "/"))
                elif not is_folder and is_yaml(name):
                    contents[shown] = tree.read(path)
                    size += len(contents[shown])
            except OSError as problem:
                # A broken link with no suffix may be a folder of groups, which must not read as deleted.
                if (is_yaml(name) or "." not in name) and not ignored(rules, shown, folder=True):
                    problems.append(_unreadable(shown, problem))
    return ConfigFiles(dict(sorted(contents.items())), problems)


def _unreadable(shown: str, problem: OSError) -> Diagnostic:
    code = "too-large" if problem.errno == errno.EFBIG else "unreadable"
    return error(
        code, f"cannot read {shown}: {problem.strerror}; fix it, or list it in {IGNORE_FILE}", Origin(shown, 1)
    )
