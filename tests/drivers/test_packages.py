"""Drivers from other packages: the example, installed outside the checkout, and packages that misbehave."""

import json
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import jsonschema
import pytest

from tests.support.command import BASE, documents, environment, run, run_json, write_config
from tests.support.needs import ROOT

EXAMPLE = ROOT / "examples/hwmon-driver"
SMALL = {"flavor": "h100", "gpus": {"count": 2, "min": 200, "max": 700}, "overhead": 100}


def python(*arguments, env=None, cwd=None):
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, env=environment(env), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def with_hwmon(tmp_path_factory):
    """The environment of a command for which the example is installed."""
    folder = tmp_path_factory.mktemp("example")
    source = shutil.copytree(EXAMPLE, folder / "source", ignore=shutil.ignore_patterns("build", "*.egg-info"))
    offline = ["--no-build-isolation", "--no-index", "--no-cache-dir", "--disable-pip-version-check"]
    python("-m", "pip", "install", *offline, "--target", folder / "packages", source)
    shutil.rmtree(source)
    return {"PYTHONPATH": str(folder / "packages")}


def package(folder, entry_points, **modules):
    """The environment of a command for which a package with these drivers is installed."""
    (metadata := folder / "another-1.dist-info").mkdir(parents=True)
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: another\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text(f"[reconciler.drivers]\n{entry_points}\n")
    for name, source in modules.items():
        (folder / f"{name}.py").write_text(source)
    return {"PYTHONPATH": str(folder)}


class Hall:
    """Two nodes of two GPUs, whose feed leaves 2,200 W for the GPUs."""

    def __init__(self, folder):
        self.folder, self.config, self.meter = folder, folder / "config", folder / "feed-power"
        for node in ("n1", "n2"):
            for number in range(2):
                (gpu := folder / node / f"hwmon{number}" / "device").mkdir(parents=True)
                (gpu / "unique_id").write_text(f"{node}-{number}\n")
                for name, watts in {"cap": 700, "cap_min": 200, "cap_max": 700, "cap_default": 700}.items():
                    (gpu.parent / f"power1_{name}").write_text(f"{watts}000000\n")
        self.meter.write_text("1234000000\n")
        self.driver = {"type": "hwmon", "folder": f"{folder}/{{node}}", "timeout": "60s"}
        self.write()

    def specs(self, driver=None, metered=True, **groups):
        feed = {"name": "feed", "limit": 2400}
        if metered:
            feed["meter"] = {"type": "hwmon", "file": str(self.meter), "timeout": "60s"}
        nodes = [{"names": "n[1-2]", "model": "box", "parents": ["feed"], "driver": driver or self.driver}]
        groups = {"batch": {"members": "n1", "policyBundle": "flex", "priority": 50}} | groups
        return {
            **BASE,
            "DeviceModel/box": SMALL,
            "Topology/hall": {"policyBundle": "none", "elements": [feed], "nodes": nodes},
            **{f"ResourceGroup/{name}": spec for name, spec in groups.items()},
        }

    def write(self, *arguments, **options):
        return write_config(self.config, self.specs(*arguments, **options))

    @property
    def caps(self):
        return [int(file.read_text()) // 1_000_000 for file in sorted(self.folder.glob("n?/*/power1_cap"))]


@pytest.fixture
def state(tmp_path):
    return ["--state", tmp_path / "state"]


@pytest.fixture
def hall(tmp_path):
    return Hall(tmp_path)


def succeed(*arguments, env):
    code, result = run_json(*arguments, env=env)
    assert code == 0, result["diagnostics"]
    return result


def only_error(*arguments, env=None):
    code, result = run_json(*arguments, env=env)
    [found] = [found for found in result["diagnostics"] if found["severity"] == "error"]
    assert code == 1
    return found


def test_the_example_passes_its_conformance_tests(with_hwmon, tmp_path):
    tests = shutil.copytree(EXAMPLE / "tests", tmp_path / "tests")
    printed = python("-m", "pytest", "-q", tests, env=with_hwmon, cwd=tmp_path)
    assert "the conformance suite writes power caps; use only a fake or spare device" in printed
    assert " passed" in printed and "skipped" not in printed


def test_the_example_serves_a_site_from_adoption_to_reset(with_hwmon, hall, state):
    assert succeed("validate", hall.config, env=with_hwmon)["diagnostics"] == []
    checks = succeed("doctor", hall.config, *state, env=with_hwmon)["checks"]
    assert {(name, check["status"]) for check in checks for name in check["names"]} == {
        ("n1", "ok"),
        ("n2", "ok"),
        ("feed", "ok"),
    }
    assert hall.caps == [700] * 4

    succeed("apply", hall.config, "--yes", "--adopt", *state, env=with_hwmon)
    assert hall.caps == [700, 700, 200, 200]

    hall.write(urgent={"members": "n2", "policyBundle": "fixed", "priority": 1})
    succeed("apply", hall.config, "--yes", *state, env=with_hwmon)
    assert hall.caps == [400, 400, 700, 700]

    budgets = succeed("status", hall.config, *state, env=with_hwmon)["budgets"]
    [feed] = [budget for budget in budgets if budget["name"] == "feed"]
    assert (feed["load"], feed["measured"]) == (2400, 1234)

    succeed("limit", "feed", "2kW", hall.config, "--for", "1h", "--reason", "a test", *state, env=with_hwmon)
    assert sum(hall.caps) + 200 == 2000

    code, result = run_json("reset", "n[1-2]", hall.config, "--yes", "--force", *state, env=with_hwmon)
    assert (hall.caps, code, result["compliant"]) == ([700] * 4, 3, False)


BAD_SETTINGS = {
    "its own check": ({"folder": "relative"}, "invalid-value", '"relative"', "expected an absolute path"),
    "a wrong type": ({"timeout": "soon"}, "invalid-value", '"soon"', "expected a duration"),
    "a misspelt key": ({"timeuot": "1s"}, "unknown-key", '"timeuot"', "timeout"),
    "a misspelt type": ({"type": "hwmom"}, "invalid-value", '"driver"', "hwmon"),
    "one device for two nodes": ({"folder": "/gpus"}, "duplicate", '"driver"', "an address for each node"),
}


@pytest.mark.parametrize(("fields", "code", "line", "words"), BAD_SETTINGS.values(), ids=BAD_SETTINGS)
def test_bad_settings_are_reported_at_their_line(with_hwmon, hall, fields, code, line, words):
    found = only_error("validate", hall.write(hall.driver | fields), env=with_hwmon)
    assert (found["code"], found["file"]) == (code, "site.yaml")
    assert words in found["message"]
    assert line in (hall.config / "site.yaml").read_text().splitlines()[found["line"] - 1]


def test_the_schema_has_the_fields_of_the_drivers_that_are_installed(with_hwmon, hall, tmp_path):
    python("-m", "reconciler.config.schema", tmp_path / "schema", env=with_hwmon)
    schema = json.loads((tmp_path / "schema/Topology.json").read_text())
    assert "/sys/class/hwmon" in schema["$defs"]["HwmonSettings"]["properties"]["folder"]["description"]
    [good], [bad] = (
        documents({"Topology/hall": hall.specs(driver)["Topology/hall"]}) for driver in (hall.driver, {"type": "hwmon"})
    )
    validator = jsonschema.Draft202012Validator(schema)
    assert validator.is_valid(good) and not validator.is_valid(bad)


def test_the_simulator_stands_in_for_a_third_party_driver(with_hwmon, hall, state, tmp_path):
    command = [sys.executable, "-m", "reconciler", "sim", "serve", hall.config, "--write-config", tmp_path / "copy"]
    with subprocess.Popen(
        [*command, "--output", "json"], env=environment(with_hwmon), stdout=subprocess.PIPE
    ) as serving:
        try:
            assert serving.stdout.readline()
            assert "hwmon" not in (tmp_path / "copy/rehearsal.yaml").read_text()
            result = succeed("apply", tmp_path / "copy", "--yes", "--adopt", *state, env=None)
        finally:
            serving.terminate()
    assert result["caps"] == {"n1": [700, 700], "n2": [200, 200]}
    assert hall.caps == [700] * 4


@pytest.mark.parametrize("command", [["apply", "--yes"], ["status"], ["reset", "n1", "--yes", "--force"]])
def test_a_ledger_whose_driver_was_uninstalled_says_so_and_changes_nothing(with_hwmon, hall, state, command):
    succeed("apply", hall.write(metered=False), "--yes", "--adopt", *state, env=with_hwmon)
    before = run("state", "export", hall.config, *state).stdout
    assert "driver is hwmon" in only_error(*command, hall.config, *state)["message"]
    assert (hall.caps, run("state", "export", hall.config, *state).stdout) == ([700, 700, 200, 200], before)


def test_a_limit_names_the_missing_driver_of_the_stored_config(with_hwmon, hall, state):
    succeed("apply", hall.write(metered=False), "--yes", "--adopt", *state, env=with_hwmon)
    shutil.rmtree(hall.config)
    assert "hwmon" in (before := run("state", "export", *state).stdout)
    found = only_error("limit", "feed", "1.8kW", "--for", "1h", "--reason", "a test", *state)
    assert "driver is hwmon" in found["message"], found
    assert (hall.caps, run("state", "export", *state).stdout) == ([700, 700, 200, 200], before)


BROKEN = {
    "a missing import": ("import a_missing_library", "No module named 'a_missing_library'"),
    "an exit": ("raise SystemExit('no licence')", "no licence"),
    "not a settings model": ("class Settings: pass", "expected a subclass of DriverSettings"),
    "no implementation": (
        "from typing import Literal\nfrom reconciler.model.documents.drivers import DriverSettings\n"
        "class Settings(DriverSettings):\n    type: Literal['ipmi']",
        "`implementation`",
    ),
}


@pytest.mark.parametrize(("source", "words"), BROKEN.values(), ids=BROKEN)
def test_a_driver_that_cannot_be_loaded_fails_only_configs_that_name_it(hall, tmp_path, source, words):
    env = package(tmp_path / "packages", "ipmi = ipmi_driver:Settings", ipmi_driver=source)
    assert succeed("validate", hall.write("sim", metered=False), env=env)["diagnostics"] == []
    found = only_error("validate", hall.write({"type": "ipmi"}, metered=False), env=env)
    assert "ipmi_driver:Settings cannot be loaded" in found["message"] and words in found["message"]


def test_a_driver_that_cannot_start_costs_only_its_own_nodes(hall, state, tmp_path):
    source = BROKEN["no implementation"][0] + "\n    implementation = 'a_missing_library:Driver'"
    env = package(tmp_path / "packages", "ipmi = ipmi_driver:Settings", ipmi_driver=source)
    specs = hall.specs("ipmi", metered=False)
    specs["Topology/hall"]["elements"][0]["limit"] = 9000
    specs["Topology/hall"]["nodes"].append({"names": "n3", "model": "box", "parents": ["feed"], "driver": "sim"})
    _, result = run_json("apply", write_config(hall.config, specs), "--yes", "--adopt", *state, env=env)
    assert "a_missing_library:Driver cannot be loaded" in json.dumps(result["diagnostics"])
    assert result["caps"]["n3"] == [200, 200]


def test_a_package_cannot_replace_a_built_in_driver(hall, tmp_path):
    source = (
        "from typing import Literal\nfrom reconciler.model.documents.drivers import DriverSettings\n"
        "class Settings(DriverSettings):\n    implementation = 'usurper:Driver'\n    type: Literal['sim']\n    key: str"
    )
    env = package(tmp_path / "packages", "sim = usurper:Settings", usurper=source)
    assert succeed("apply", hall.write("sim", metered=False), "--yes", env=env)["caps"]["n1"] == [700, 700]


def test_a_checkout_that_is_not_installed_finds_the_built_in_drivers(hall, tmp_path):
    shutil.copytree(ROOT / "reconciler", tmp_path / "checkout/reconciler")
    shutil.copy(ROOT / "pyproject.toml", tmp_path / "checkout")
    (libraries := tmp_path / "libraries").mkdir()
    for path in Path(sysconfig.get_path("purelib")).iterdir():
        if "reconciler" not in path.name:
            (libraries / path.name).symlink_to(path)
    bare = {"env": {"PYTHONPATH": str(libraries)}, "cwd": tmp_path / "checkout"}
    listed = "from importlib.metadata import entry_points; print(len(entry_points(group='reconciler.drivers')))"
    assert python("-S", "-c", listed, **bare) == "0\n"
    hall.write({"type": "redfish", "url": "https://{node}-bmc"}, metered=False)
    python("-S", "-m", "reconciler", "validate", hall.config, **bare)


def test_the_guide_quotes_the_example_as_it_is():
    example = "".join(file.read_text() for pattern in ("*.py", "*.toml") for file in EXAMPLE.rglob(pattern))
    guide = (ROOT / "docs/guides/write-a-driver.md").read_text()
    quoted = re.findall(r"^```(?:python|toml)\n(.*?)^```$", guide, re.M | re.S)
    assert quoted and [block for block in quoted if " ".join(block.split()) not in " ".join(example.split())] == []
