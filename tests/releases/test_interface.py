"""Whatever the earlier release offered to people and scripts is still there. More may be added."""

import subprocess
import sys

import pytest

from tests.releases import interface
from tests.releases.walkthrough import walk_through
from tests.support.releases import recorded

OFFERED = recorded("interface")


def lost(part, found):
    assert OFFERED[part]
    return sorted(set(OFFERED[part]) - set(found))


@pytest.fixture(scope="module")
def applied(current, config, tmp_path_factory):
    """A state with the config applied, and the JSON keys and exit codes seen on the way there."""
    folder = tmp_path_factory.mktemp("walkthrough")
    return folder / "state", walk_through(current, config, folder)


def test_every_command_and_flag_is_still_there(current):
    assert lost("commands", current.probe("commands")) == []


def test_every_yaml_field_is_still_there(current):
    assert lost("yaml", current.probe("yaml-fields")) == []


def test_every_json_key_is_still_there(applied):
    assert lost("json", applied[1]["json"]) == []


def test_every_exit_code_is_the_same(applied):
    assert lost("exit codes", applied[1]["exit codes"]) == []


def test_every_route_and_metric_is_still_there(current, config, applied):
    found = interface.listener(current, config, applied[0], {entry.split()[0] for entry in OFFERED["routes"]})
    assert (lost("routes", found["routes"]), lost("metrics", found["metrics"])) == ([], [])


def test_every_python_name_field_and_argument_is_still_there(current):
    assert lost("python names", current.probe("python-names")) == []


def test_python_callers_get_the_same_plans(current, config):
    assert lost("python results", current.probe("python-results", config)) == []


def test_the_modules_that_ran_as_programs_still_do(current, config, tmp_path):
    for arguments in (["reconciler", "validate", config], ["reconciler.config.schema", tmp_path]):
        subprocess.run([sys.executable, "-P", "-m", *arguments], env=current.env, check=True)
    kinds = {field.partition(".")[0] for field in OFFERED["yaml"]}
    assert {file.stem for file in tmp_path.glob("*.json")} >= {"reconciler", *kinds}
