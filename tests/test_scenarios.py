"""Play the worked examples in scenarios/ against the real command."""

import os
import runpy
import shlex
import subprocess
from pathlib import Path
from unittest.mock import patch

import pytest

from tests.support.command import COMMAND, environment
from tests.support.forks.run import forked

SCENARIOS = Path(__file__).parent / "scenarios"


def play(path):
    with patch.dict(os.environ, environment({"RECONCILER": shlex.join(COMMAND)}), clear=True):
        return runpy.run_path(str(SCENARIOS / "run"))["play"](path)


@pytest.mark.parametrize("path", sorted(SCENARIOS.glob("[!_]*.yaml")), ids=lambda path: path.stem)
def test_scenario(path, tmp_path):
    """In forks, since the runner starts the command four times a step."""

    def run(argv, **_):
        return subprocess.CompletedProcess(argv, *forked(argv[len(COMMAND) :], tmp_path))

    with patch.object(subprocess, "run", run):
        assert play(path) is None


def test_the_runner_as_it_stands():
    assert play(SCENARIOS / "diversity-max.yaml") is None
