"""An element's limit in amps or kVA."""

import json
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from reconciler.model.documents.topology import Element
from tests.support.command import BASE, run_json, write_config
from tests.support.needs import ROOT
from tests.support.planning.configs import doc, load, marked_lines, refused


def rated(limit):
    return doc("Topology/more", f"elements:\n  - name: pdu\n    limit: {limit} #!")


WATTS = {
    "one phase": ("{amps: 20, volts: 220, phases: 1, powerFactor: 1}", 4400),
    "three phases": ("{amps: 60, volts: 415, phases: 3, powerFactor: 1}", 43_128),
    "rounded down": ("{amps: 30, volts: 208, phases: 3, powerFactor: 1}", 10_807),
    "a power factor": ("{amps: 60, volts: 415, phases: 3, powerFactor: 0.95}", 40_971),
    "units": ("{amps: 32 A, volts: 230V, phases: 1, powerFactor: 95%}", 6992),
    "decimals that floats get wrong": ("{amps: 10, volts: 100, phases: 1, powerFactor: 0.57}", 570),
    "kVA": ("{kVA: 40, powerFactor: 0.95}", 38_000),
    "kVA with its unit": ("{kVA: 17.3kVA, powerFactor: 0.99}", 17_127),
    "plain watts": ("30kW", 30_000),
}


@pytest.mark.parametrize(("limit", "watts"), WATTS.values(), ids=WATTS)
def test_watts(tmp_path, limit, watts):
    assert load(tmp_path, rated(limit)).elements["pdu"].limit == watts


@given(st.integers(1, 6000), st.integers(100, 35_000), st.sampled_from([1, 3]), st.integers(50, 100))
def test_the_limit_is_the_last_whole_watt_within_the_rating(amps, volts, phases, percent):
    written = {"amps": amps, "volts": volts, "phases": phases, "powerFactor": f"{percent}%"}
    element = Element.model_validate({"name": "pdu", "limit": written})
    assert element.limit**2 <= phases * Fraction(amps * volts * percent, 100) ** 2 < (element.limit + 1) ** 2
    assert Element.model_validate_json(element.model_dump_json()) == element


WRONG = {
    "amps alone": ("60A", "not enough to work out the watts"),
    "amps spelt out": ("60 amps", "not enough to work out the watts"),
    "kVA alone": ("40 kVA", "not enough to work out the watts"),
    "no power factor": ("{kVA: 40}", "lacks powerFactor"),
    "no phases": ("{amps: 60, volts: 415, powerFactor: 1}", "lacks phases"),
    "nothing": ("{}", "lacks amps, volts, phases, powerFactor"),
    "both ways": ("{kVA: 40, amps: 60, powerFactor: 1}", "kVA is given with amps"),
    "a misspelt key": ("{kva: 40, powerFactor: 1}", "kVA?"),
    "two phases": ("{amps: 60, volts: 415, phases: 2, powerFactor: 1}", "phases is 2; expected 1 or 3"),
    "a percentage without its sign": ("{kVA: 40, powerFactor: 95}", "powerFactor is 95"),
    "a power factor of zero": ("{kVA: 40, powerFactor: 0}", "powerFactor is 0"),
    "negative volts": ("{amps: 60, volts: -48, phases: 1, powerFactor: 1}", "volts is -48"),
    "another unit": ("{amps: 60, volts: 11kV, phases: 3, powerFactor: 1}", "volts is 11kV"),
    "an empty value": ("{amps: , volts: 415, phases: 3, powerFactor: 1}", "amps is empty"),
    "a list": ("{kVA: [40], powerFactor: 1}", "kVA is [40]"),
    "not a number": ("{kVA: .nan, powerFactor: 1}", "kVA is .nan"),
    "a decimal comma": ("{kVA: 40, powerFactor: 0,95}", "comma"),
    "under a watt": ("{kVA: 0.0001, powerFactor: 1}", "it comes to under 1W"),
    "absurd": ("{amps: 1e99, volts: 1e99, phases: 3, powerFactor: 1}", "it comes to over 1000GW"),
}


@pytest.mark.parametrize(("limit", "words"), WRONG.values(), ids=WRONG)
def test_one_mistake_is_one_error_at_its_line(tmp_path, limit, words):
    (error,) = refused(load, tmp_path, rated(limit))
    assert words in error.message and "elements[0].limit" in error.message
    assert [error.line] == marked_lines(rated(limit))


def test_the_schema_takes_both_forms_and_no_part_of_either():
    schema = Draft202012Validator(json.loads((ROOT / "schema/Topology.json").read_text()))

    def valid(limit):
        spec = {"elements": [{"name": "pdu", "limit": limit}]}
        return schema.is_valid(
            {"apiVersion": "reconciler/v1", "kind": "Topology", "metadata": {"name": "a"}, "spec": spec}
        )

    amps, kva = {"amps": 60, "volts": 415, "phases": 3, "powerFactor": 0.95}, {"kVA": 40, "powerFactor": "95%"}
    assert [valid(limit) for limit in (amps, kva, "30kW")] == [True] * 3
    assert [valid(limit) for limit in ({"kVA": 40}, {"amps": 60, "powerFactor": 1}, amps | kva)] == [False] * 3


def test_a_plan_derates_the_rating_and_sees_no_change_in_the_same_watts(tmp_path):
    def planned(verb, limit, *more):
        nodes = [{"names": "n1", "model": "box", "parents": "pdu", "driver": "sim"}]
        specs = BASE | {
            "Topology/hall": {"elements": [{"name": "pdu", "limit": limit, "derate": "80%"}], "nodes": nodes}
        }
        specs["ResourceGroup/job"] = {"members": "n1", "policyBundle": "flex"}
        return run_json(verb, write_config(tmp_path / "site", specs), "--state", tmp_path / "state", *more)

    code, report = planned("apply", {"amps": 32, "volts": 230, "phases": 1, "powerFactor": 0.95}, "--yes")
    # 80% of 6,992 W, less the overhead of 1,000 W, in steps of 10 W.
    assert (code, report["groups"]["job"]["grantedWatts"]) == (0, 4590)
    assert planned("plan", "6992W", "--detailed-exitcode")[0] == 0
