"""Create a small working config repository from the templates."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import Path

from reconciler.config.schema import schemas
from reconciler.model.diagnostics import refusal

HOOK = ".githooks/pre-commit"
_MOST_LISTED = 5


def scaffold(folder: Path) -> list[str]:
    """Write every file or none, and overwrite nothing. Returns their paths from the folder."""
    contents = dict(_templates(files(__package__) / "templates", ""))
    contents |= {f".schema/{name}": text.encode() for name, text in schemas().items()}
    if taken := sorted(name for name in contents if os.path.lexists(folder / name)):
        listed = ", ".join(taken[:_MOST_LISTED]) + " and more" * (len(taken) > _MOST_LISTED)
        raise refusal("exists", f"{folder} already has {listed}; init overwrites nothing, so name a new folder")
    try:
        with ExitStack() as undo:
            for name, content in contents.items():
                _create(folder / name, content, undo)
            undo.pop_all()
    except OSError as problem:
        raise refusal("unwritable", f"cannot create {problem.filename or folder}: {problem.strerror}") from None
    return sorted(contents)


def start_repository(folder: Path) -> bool:
    """Run `git init` and install the hook. False where git is missing or fails."""
    # Inside a hook, git's own variables would point it at another repository.
    environment = {name: value for name, value in os.environ.items() if name not in ("GIT_DIR", "GIT_WORK_TREE")}
    command = ["git", "init", "--quiet", "--initial-branch=main"]
    try:
        subprocess.run(command, cwd=folder, env=environment, capture_output=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        return False
    # A copy, not core.hooksPath, with which checking out someone's branch would run that branch's hooks.
    hook = folder / ".git/hooks/pre-commit"
    if not os.path.lexists(hook):
        with suppress(OSError):
            shutil.copy(folder / HOOK, hook)
    return True


def _templates(folder: Traversable, prefix: str) -> Iterator[tuple[str, bytes]]:
    """`dot_` stands for a leading dot, because packaging tools leave hidden files out."""
    for entry in folder.iterdir():
        name = prefix + (f".{entry.name.removeprefix('dot_')}" if entry.name.startswith("dot_") else entry.name)
        if entry.is_dir():
            yield from _templates(entry, f"{name}/")
        else:
            yield name, entry.read_bytes()


def _create(path: Path, content: bytes, undo: ExitStack) -> None:
    for parent in reversed(path.parents):
        if not parent.is_dir():
            parent.mkdir()
            undo.callback(parent.rmdir)
    mode = 0o777 if content.startswith(b"#!") else 0o666
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        undo.callback(path.unlink)
        file.write(content)
