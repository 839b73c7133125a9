"""Read the files of a git commit without checking it out, following links as a checkout would."""

import errno
import os
from collections import defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

from reconciler.config.reading.files import too_large
from reconciler.config.size_limits import MAX_FILE_BYTES

if TYPE_CHECKING:
    from git import Repo

_FOLDER, _LINK, _SUBMODULE = "040000", "120000", "160000"
_MAX_LINKS = 40


class _GitObject(NamedTuple):
    mode: str
    id: str
    size: int


class CommitTree:
    """A `FileTree` whose paths start at the top of the repository."""

    def __init__(self, repository: "Repo", commit: str) -> None:
        self._git = repository.git
        self._objects = {"": _GitObject(_FOLDER, commit, 0)}
        self._names: dict[str, list[str]] = defaultdict(list)
        for line in self._git.ls_tree("-r", "-t", "-l", "-z", "--full-tree", commit).split("\0")[:-1]:
            columns, _, path = line.partition("\t")
            mode, _, object_id, size = columns.split()
            self._objects[path] = _GitObject(mode, object_id, int(size) if size.isdecimal() else 0)
            folder, _, name = path.rpartition("/")
            self._names[folder].append(name)

    def names(self, folder: str) -> Iterable[str]:
        return self._names[folder]

    def resolve(self, folder: str, name: str) -> tuple[str, bool]:
        here, remaining, links = folder, name.split("/")[::-1], 0
        while remaining:
            step = remaining.pop()
            if step in ("", "."):
                continue
            if step == "..":
                if not here:
                    raise OSError(errno.EXDEV, "it leads out of the repository")
                here = here.rpartition("/")[0]
                continue
            path = f"{here}/{step}" if here else step
            if path not in self._objects:
                raise FileNotFoundError(errno.ENOENT, "it does not exist in that commit")
            if self._objects[path].mode == _SUBMODULE:
                raise OSError(errno.EXDEV, "it is a submodule, whose files are not in that commit")
            if self._objects[path].mode != _LINK:
                here = path
                continue
            target, links = os.fsdecode(self.read(path)), links + 1
            if links > _MAX_LINKS:
                raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
            if target.startswith("/"):
                raise OSError(errno.EXDEV, "it leads out of the repository")
            remaining += target.split("/")[::-1]
        return here, self._objects[here].mode == _FOLDER

    def read(self, file: str) -> bytes:
        found = self._objects[file]
        if found.mode == _FOLDER:
            raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
        if found.size > MAX_FILE_BYTES:
            raise too_large()
        content: bytes = self._git.get_object_data(found.id)[3]
        return content
