"""Read a config, and facts about its history, from a git repository. The work tree and the index are left alone."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

from reconciler.config.git.commit_files import CommitTree
from reconciler.config.load import Cache, load_files
from reconciler.config.reading.files import collect, is_yaml
from reconciler.config.reading.ignore import IGNORE_FILE
from reconciler.model.diagnostics import Refusal, error, refusal
from reconciler.model.secrets import show_value
from reconciler.model.site import Revision, Site

if TYPE_CHECKING:
    from git import Repo

# `status` would otherwise refresh the index, and a partial clone would ask for a password.
_ENVIRONMENT = {"GIT_OPTIONAL_LOCKS": "0", "GIT_TERMINAL_PROMPT": "0", "GIT_LITERAL_PATHSPECS": "1"}
_TRUE = {"true", "yes", "on", "1"}


class GitFailed(Refusal):
    """Git itself failed, which says nothing of the commit that it was asked about."""

    def __init__(self, message: str) -> None:
        super().__init__([error("git", message)])


def load_revision(path: Path, ref: str, *, now: datetime | None = None, cache: Cache | None = None) -> Site:
    """The config folder as that revision has it. The code is `empty-config` where it has none."""
    with _containing_repository(path) as repository:
        return load_commit(repository, ref, repository_prefix(path), now=now, cache=cache)


def load_commit(
    repository: "Repo", ref: str, subfolder: str, *, now: datetime | None = None, cache: Cache | None = None
) -> Site:
    revision = _describe(repository, resolve(repository, ref))
    tree = CommitTree(repository, revision.commit)
    title = f"the config folder {subfolder or '.'} at revision {revision.commit[:12]}"
    try:
        root, is_folder = tree.resolve("", subfolder)
    except OSError as problem:
        code = "empty-config" if isinstance(problem, FileNotFoundError) else "unreadable"
        raise refusal(code, f"cannot read {title}: {problem.strerror}") from None
    if not is_folder:
        raise refusal("empty-config", f"{title} is not a folder")
    return replace(load_files(collect(tree, root), title, now=now, cache=cache), revision=revision)


def revision_of(path: Path) -> Revision | None:
    """HEAD, and whether the config differs from it. None outside a repository, without git, or with no commit."""
    if _repository_root(path) is None:
        return None
    try:
        with _containing_repository(path) as repository:
            revision = _describe(repository, resolve(repository, "HEAD"))
            prefix = repository_prefix(path)
            options = "--porcelain", "-z", "--no-renames", "--untracked-files=all", "--ignored=matching"
            status = repository.git.status(*options, "--", prefix or ".")
    except Refusal:
        return None
    changed = (line[3:].removeprefix(prefix).removeprefix("/") for line in status.split("\0"))
    return replace(revision, dirty=any(map(_is_config, changed)))


def is_older(path: Path, candidate: Revision, applied: Revision) -> bool:
    """Whether the candidate is a strict ancestor. Where this clone lacks the history to say, commit times decide."""
    if candidate.commit == applied.commit:
        return False
    with _containing_repository(path) as repository:
        if _find_commit(repository, applied.commit) and _find_commit(repository, candidate.commit):
            _, base, _ = _run_git_unchecked(repository, "merge-base", candidate.commit, applied.commit)
            if base or repository.git.rev_parse("--is-shallow-repository") == "false":
                return base == candidate.commit
    return bool(candidate.committed_at and applied.committed_at and candidate.committed_at < applied.committed_at)


def trailer(path: Path, since: str | None, commit: str, key: str) -> bool:
    """Whether a commit in since..commit has `key: true`. If `since` is unknown, only `commit` counts."""
    with _containing_repository(path) as repository:
        last, first = resolve(repository, commit), since and _find_commit(repository, since)
        span = [f"{first}..{last}"] if first else ["-1", last]
        lines = repository.git.log("--no-show-signature", "--format=%(trailers:only,unfold)", *span, "--").split("\n")
    pairs = (line.lower().partition(":") for line in lines)
    return any(name.strip() == key.lower() and value.strip() in _TRUE for name, _, value in pairs)


def verify(path: Path, commit: str, allowed_signers: Path) -> None:
    """Refuse a commit unless it has an SSH signature by a key in that file."""
    if not os.path.isfile(allowed_signers):  # noqa: PTH113 - Path.is_file raises where a parent may not be searched
        raise refusal("unsigned", f"the allowed-signers file {allowed_signers} does not exist")
    with _containing_repository(path) as repository:
        commit = resolve(repository, commit)
        headers = repository.git.cat_file("commit", commit).partition("\n\n")[0]
        # git would also take a GPG signature by any key in the user's keyring.
        if not any(f"\n{name} -----BEGIN SSH SIGNATURE-----" in headers for name in ("gpgsig", "gpgsig-sha256")):
            raise refusal("unsigned", f"commit {commit[:12]} is not signed with an SSH key")
        signers = f"gpg.ssh.allowedSignersFile={allowed_signers.resolve()}"
        status, _, stderr = _run_git_unchecked(
            repository, "-c", signers, "-c", "gpg.minTrustLevel=fully", "verify-commit", commit
        )
    if status:
        reason = stderr.strip().rpartition("\n")[2]
        raise refusal("unsigned", f"commit {commit[:12]} is not signed by a key in {allowed_signers}: {reason}")


def repository_prefix(path: Path) -> str:
    """The folder's path inside its repository, with no slash at either end. Empty at the top, or outside one."""
    top = _repository_root(path)
    return "/".join(Path(os.path.realpath(path)).relative_to(top).parts) if top else ""


def resolve(repository: "Repo", ref: str) -> str:
    if commit := _find_commit(repository, ref):
        return commit
    hint = "expected a commit, branch or tag that this clone has (a shallow clone may need a deeper fetch)"
    raise refusal("unknown-revision", f"unknown revision {show_value(ref)}; {hint}")


@contextmanager
def opened(folder: Path) -> Iterator["Repo"]:
    try:
        import git
    except ImportError:
        raise GitFailed("cannot run git; install it, or put it on PATH") from None
    try:
        with git.Repo(folder, expand_vars=False) as repository:
            repository.git.update_environment(**_ENVIRONMENT)
            yield repository
    except git.GitCommandError as problem:
        raise GitFailed(f"git failed in {folder}: {problem.stderr.strip().removeprefix('stderr: ')}") from None
    except (git.GitError, ValueError, OSError) as problem:
        raise GitFailed(f"cannot read the git repository {folder}: {problem}") from None


@contextmanager
def _containing_repository(path: Path) -> Iterator["Repo"]:
    top = _repository_root(path)
    if top is None:
        raise GitFailed(f"{path} is not in a git repository")
    with opened(top) as repository:
        yield repository


def _repository_root(path: Path) -> Path | None:
    """The top of the work tree, or a bare repository."""
    real = Path(os.path.realpath(path))
    if os.path.isfile(real / "HEAD") and os.path.isdir(real / "objects"):  # noqa: PTH112, PTH113
        return real
    return next((folder for folder in (real, *real.parents) if os.path.lexists(folder / ".git")), None)


def _run_git_unchecked(repository: "Repo", *arguments: str) -> tuple[int, str, str]:
    command = [repository.git.GIT_PYTHON_GIT_EXECUTABLE, *arguments]
    answer: tuple[int, str, str] = repository.git.execute(command, with_extended_output=True, with_exceptions=False)
    return answer


def _find_commit(repository: "Repo", ref: str) -> str | None:
    if not ref or ref.startswith(("-", "^")) or not ref.isprintable():
        return None
    status, commit, stderr = _run_git_unchecked(repository, "rev-parse", "--verify", "--quiet", f"{ref}^{{commit}}")
    if status > 1 and stderr:
        raise GitFailed(f"git cannot look up {show_value(ref)}: {stderr.strip()}")
    return None if status else commit


def _describe(repository: "Repo", commit: str) -> Revision:
    shown = repository.git.log("-1", "--no-show-signature", "--format=%ct%x00%an%x00%s", commit, "--")
    seconds, author, subject = shown.encode(errors="replace").decode().split("\0", 2)
    return Revision(commit, False, author, subject, datetime.fromtimestamp(int(seconds), UTC))


def _is_config(path: str) -> bool:
    return path == IGNORE_FILE or (is_yaml(path) and not any(part.startswith(".") for part in path.split("/")))
