"""Whatever the earlier release offered to people and scripts is still there. More may be added."""

import pytest

from tests.releases import interface
from tests.support.releases import recorded

OFFERED = recorded("interface")


def lost(part, found):
    assert OFFERED[part]
    return sorted(set(OFFERED[part]) - set(found))


@pytest.fixture(scope="module")
def applied(current, config, tmp_path_factory):
    """A state with the config applied, and the JSON keys printed on the way there."""
    state = tmp_path_factory.mktemp("state")
    return state, interface.json_keys(current, config, state)


def test_every_command_and_flag_is_still_there(current):
    assert lost("commands", current.probe("commands")) == []


def test_every_yaml_field_is_still_there(current):
    assert lost("yaml", current.probe("yaml-fields")) == []


def test_every_json_key_is_still_there(applied):
    assert lost("json", applied[1]) == []


def test_every_route_and_metric_is_still_there(current, config, applied):
    found = interface.listener(current, config, applied[0], {entry.split()[0] for entry in OFFERED["routes"]})
    assert (lost("routes", found["routes"]), lost("metrics", found["metrics"])) == ([], [])
