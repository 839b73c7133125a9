"""Fetch one branch of a remote repository into a local bare mirror, and load configs from its commits."""

import os
import re
import signal
import subprocess
from base64 import b64encode
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from urllib.parse import unquote

from reconciler.config.git import revisions
from reconciler.config.load import Cache
from reconciler.model.diagnostics import refusal
from reconciler.model.secrets import show_value
from reconciler.model.site import Site

_MIRROR_REF = "refs/heads/followed"
_USERINFO = re.compile(r"(\w[\w+.-]*://)(.*)@(.*)", re.S)
_BRANCH = re.compile(r"(?![-+/])(?!.*(\.\.|@\{|//))[^\x00-\x20\x7f~^:?*\[\\]+")


@dataclass(frozen=True)
class Remote:
    """`cache_dir` becomes the mirror. It is also the path to give `revisions.is_older` and `revisions.trailer`."""

    url: str = field(repr=False)
    branch: str
    cache_dir: Path
    subfolder: str = ""
    _cache: Cache = field(default_factory=Cache, repr=False, compare=False)

    def __post_init__(self) -> None:
        if not self.url or self.url.startswith("-") or not self.url.isprintable() or re.match(r"\w+::", self.url):
            raise refusal("usage", f"{show_value(self.url)} is not a repository; expected a URL or a path")
        if not _BRANCH.fullmatch(self.branch):
            raise refusal("usage", f"{show_value(self.branch)} is not a branch name")

    @property
    def shown(self) -> str:
        """The URL without its secrets."""
        return self._url_and_secret()[0]

    def fetch(self, timeout: float) -> str:
        """Fetch the branch, even after a force push, and return its head. Refuses with the code `git-unreachable`."""
        url, secret = self._url_and_secret()
        environment = {name: value for name, value in os.environ.items() if name not in ("GIT_DIR", "GIT_WORK_TREE")}
        environment |= {"GIT_TERMINAL_PROMPT": "0", "GCM_INTERACTIVE": "never", "SSH_ASKPASS_REQUIRE": "never"}
        if secret and url.lower().startswith("http"):
            # In the environment it reaches neither the process list nor the mirror's files.
            user, _, password = map(unquote, secret.partition(":"))
            header = "Authorization: Basic " + b64encode(f"{user}:{password}".encode()).decode()
            count = int(environment.get("GIT_CONFIG_COUNT") or 0)
            environment["GIT_CONFIG_COUNT"] = str(count + 1)
            environment[f"GIT_CONFIG_KEY_{count}"] = f"http.{url}.extraHeader"
            environment[f"GIT_CONFIG_VALUE_{count}"] = header
        mirror = str(self.cache_dir.absolute())
        if not os.path.isdir(f"{mirror}/objects"):  # noqa: PTH112 - Path.is_dir raises on a folder that may not be searched
            self._run_git(["init", "--quiet", "--bare", "--template=", "--", mirror], environment, timeout)
        with suppress(OSError):
            # A fetch that was killed leaves this, and it would block every later one.
            Path(mirror, f"{_MIRROR_REF}.lock").unlink()
        options = "--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules"
        refspec = f"+refs/heads/{self.branch.removeprefix('refs/heads/')}:{_MIRROR_REF}"
        self._run_git([f"--git-dir={mirror}", "fetch", *options, "--", url, refspec], environment, timeout)
        return self._run_git(
            [f"--git-dir={mirror}", "rev-parse", "--verify", _MIRROR_REF], environment, timeout
        ).strip()

    def load(self, commit: str, *, now: datetime | None = None) -> Site:
        with revisions.opened(self.cache_dir) as repository:
            return revisions.load_commit(repository, commit, self.subfolder, now=now, cache=self._cache)

    def verify(self, commit: str, allowed_signers: Path) -> None:
        revisions.verify(self.cache_dir, commit, allowed_signers)

    def _url_and_secret(self) -> tuple[str, str]:
        """The URL to give git, and the secret taken out of it. Over HTTP, a user name alone may be a token."""
        match = _USERINFO.fullmatch(self.url)
        if not match or match[1] == "file://" or ("/" in match[2] and ":" not in match[2].partition("/")[0]):
            return self.url, ""
        if match[1].lower().startswith("http"):
            return match[1] + match[3], match[2]
        user, _, password = match[2].partition(":")
        return f"{match[1]}{user}@{match[3]}", password

    def _run_git(self, arguments: list[str], environment: dict[str, str], timeout: float) -> str:
        """Not through GitPython, whose timeout leaves git's children running and lets ssh prompt on the terminal."""
        failure = f"cannot fetch {self.branch} from {self.shown}"
        try:
            process = subprocess.Popen(
                ["git", *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env=environment,
                errors="replace",
                start_new_session=True,
            )
        except OSError as problem:
            raise refusal("git-unreachable", f"{failure}: cannot run git: {problem.strerror}") from None
        with process:
            try:
                output, stderr = process.communicate(timeout=timeout)
            except subprocess.TimeoutExpired:
                raise refusal("git-unreachable", f"{failure}: no answer in {timeout:g}s") from None
            finally:
                if process.returncode is None:
                    with suppress(ProcessLookupError):
                        os.killpg(process.pid, signal.SIGKILL)
        if process.returncode:
            raise refusal("git-unreachable", f"{failure}: {' '.join(stderr.split())[:500]}")
        return output
