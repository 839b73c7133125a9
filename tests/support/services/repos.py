"""A config repository: a work tree, and a real bare remote that it pushes to."""

import os
import subprocess

from tests.support import needs
from tests.support.command import write_config

LARGE = "Allow-Large-Change: true"
_ALONE = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}


class Repo:
    def __init__(self, folder, subfolder=""):
        self.work, self.remote = folder / "work", folder / "remote.git"
        self.config = self.work / subfolder
        self.config.mkdir(parents=True)
        self.git("init", "--quiet", "--initial-branch=main")
        self.git("init", "--quiet", "--bare", self.remote)

    def git(self, *arguments):
        who = "-c", "user.name=Test Author", "-c", "user.email=author@example.com"
        env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")} | _ALONE
        done = subprocess.run(["git", *who, *arguments], cwd=self.work, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def edit(self, specs):
        """Specs as for `write_config`, or the text of the one file."""
        if isinstance(specs, str):
            (self.config / "site.yaml").write_text(specs)
        else:
            write_config(self.config, specs)

    def commit(self, specs=None, message="Edit", *, trailer=None, key=None, amend=False, push=True):
        if specs is not None:
            self.edit(specs)
        self.git("add", "--all")
        signing = ["-c", "gpg.format=ssh", "-c", f"user.signingKey={key}", "-c", "commit.gpgSign=true"] * bool(key)
        more = ["-m", trailer] * bool(trailer) + ["--amend"] * amend
        self.git(*signing, "commit", "--quiet", "--allow-empty", "-m", message, *more)
        return self.push() if push else self.git("rev-parse", "HEAD")

    def revert(self):
        self.git("revert", "--no-edit", "HEAD")
        return self.push()

    def wind_back(self, commit):
        self.git("reset", "--quiet", "--hard", commit)
        return self.push()

    def push(self):
        self.git("push", "--quiet", "--force", self.remote, "HEAD:main")
        return self.git("rev-parse", "HEAD")

    def go_down(self):
        self.remote.rename(self.remote.with_suffix(".down"))

    def come_up(self):
        self.remote.with_suffix(".down").rename(self.remote)


def signing_key(path):
    """The key's file, and its line for an allowed-signers file."""
    subprocess.run([needs.program("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", path], check=True)
    return path, f"author@example.com {path.with_suffix('.pub').read_text()}"
