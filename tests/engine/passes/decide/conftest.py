"""A site of simulated nodes whose config is in a folder of a git repository."""

import pytest

from tests.support.command import BASE
from tests.support.forks.run import forked
from tests.support.services.repos import Repo


class Checkout:
    """256 GPUs, the smallest site that is guarded, with all of them at 700 W in four groups of eight nodes."""

    def __init__(self, folder):
        self.folder, self.state, self.repo = folder, folder / "state", Repo(folder, "config")

    def specs(self, *edits):
        specs = BASE | self.topology()
        for at, name in enumerate("abcd"):
            specs |= self.group(name, f"n[{8 * at + 1:02}-{8 * at + 8:02}]")
        for edit in edits:
            specs |= edit
        return specs

    @staticmethod
    def topology(names="n[01-32]", limit="220kW", **node):
        nodes = [{"names": names, "model": "box", "parents": "feed", "driver": "sim", **node}]
        return {
            "Topology/hall": {"policyBundle": "none", "elements": [{"name": "feed", "limit": limit}], "nodes": nodes}
        }

    @staticmethod
    def group(name, members, bundle="flex", **fields):
        return {f"ResourceGroup/{name}": {"members": members, "policyBundle": bundle, **fields}}

    def edit(self, *edits):
        """The usual config with these edits, and no earlier ones."""
        self.repo.edit(self.specs(*edits))

    def commit(self, *edits):
        return self.repo.commit(self.specs(*edits), push=False)

    def run(self, verb, *more, output="json", env=None):
        done = forked([verb, self.repo.config, "--state", self.state, "--output", output, *more], self.folder, env=env)
        assert "Traceback" not in done.stderr, done.stderr
        return done

    def apply(self, *more):
        return self.run("apply", "--yes", *more)

    def caps(self):
        return self.run("status").report["caps"]


@pytest.fixture
def site(tmp_path):
    return Checkout(tmp_path)
