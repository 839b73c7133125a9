"""Play the worked examples of the design against the real command."""

import os
import runpy
import shlex
from pathlib import Path
from unittest.mock import patch

import pytest

from tests.support.command import COMMAND, environment

SCENARIOS = Path(__file__).parent / "scenarios"


@pytest.mark.parametrize("path", sorted(SCENARIOS.glob("[!_]*.yaml")), ids=lambda path: path.stem)
def test_scenario(path):
    with patch.dict(os.environ, environment({"RECONCILER": shlex.join(COMMAND)}), clear=True):
        assert runpy.run_path(str(SCENARIOS / "run"))["play"](path) is None
