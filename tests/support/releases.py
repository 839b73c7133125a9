"""Run this checkout or an earlier release, and set up the state that the earlier one was recorded writing."""

import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

from tests.support import needs
from tests.support.command import environment

RELEASED = "d01d76e"
RECORDINGS = needs.ROOT / "tests/releases" / RELEASED
PROBE = needs.ROOT / "tests/releases/probe.py"
AT = "2100-01-01T00:00:00Z"
"""A time at which the recorded holds are in force."""

_NO_GIT_CONFIG = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
_COMMITTER = {"NAME": "An operator", "EMAIL": "ops@example.org", "DATE": "2026-01-05T12:00:00Z"}


def released_source(folder):
    """Unpack the release's package into `folder`. None where this clone does not have its commit."""
    archive = subprocess.run(
        [needs.program("git"), "archive", RELEASED, "reconciler"], cwd=needs.ROOT, capture_output=True
    )
    if archive.returncode:
        return None
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extraction_filter = getattr(tarfile, "data_filter", None)
        files.extractall(folder)
    return folder


def config_repository(folder):
    """The recorded config in git. Its commit has the same id every time, which the recorded state names."""
    folder.mkdir()
    shutil.copyfile(RECORDINGS / "site.yaml", folder / "site.yaml")
    people = {f"GIT_{role}_{key}": value for role in ("AUTHOR", "COMMITTER") for key, value in _COMMITTER.items()}
    env = {"PATH": os.environ["PATH"]} | _NO_GIT_CONFIG | people
    for words in (["init", "-q", "-b", "main"], ["add", "."], ["commit", "-qm", "Describe the hall"]):
        subprocess.run([needs.program("git"), *words], cwd=folder, env=env, check=True)
    return folder


def recorded(name):
    return json.loads((RECORDINGS / f"{name}.json").read_text())


class Release:
    """The package under `source`, run in processes of its own. `scratch` is a folder for it to use."""

    def __init__(self, source: Path, scratch: Path):
        self.command = [sys.executable, "-P", str(PROBE), "run"]
        # The recorded jobs belong to no cluster, so a Slurm on this machine must not be asked about them.
        (programs := scratch / "programs").mkdir(parents=True)
        for name in ("squeue", "scontrol"):
            (programs / name).write_text("#!/bin/sh\nexit 1\n")
            (programs / name).chmod(0o755)
        path = os.pathsep.join([str(programs), os.environ["PATH"]])
        self.env = environment({"PYTHONPATH": str(source), "PATH": path, "RECONCILER_NO_CACHE": "1"} | _NO_GIT_CONFIG)
        assert Path(self.probe("source")) == source.resolve()

    def run(self, *arguments, env=None):
        return self._finished([*self.command, *arguments], env)

    def json(self, *arguments):
        """What a command that must succeed prints."""
        done = self.run(*arguments, "--output", "json")
        assert done.returncode == 0, done.stdout + done.stderr
        return json.loads(done.stdout)

    def probe(self, *arguments):
        done = self._finished([*self.command[:-1], *arguments])
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def read(self, config, state):
        """All that it can tell of a state without changing it."""
        export = self.run("state", "export", "--state", state)
        assert export.returncode == 0, export.stderr
        return {
            "fields": self.probe("fields", state),
            "export": json.loads(export.stdout),
            "history": self.json("history", "--state", state),
            **{verb: self.json(verb, config, "--state", state, "--at", AT) for verb in ("status", "plan")},
        }

    def _finished(self, command, env=None):
        options = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True, "timeout": 120}
        return subprocess.run(list(map(str, command)), env=self.env | (env or {}), **options)
