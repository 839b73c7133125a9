"""Curves, `maxSlowdown`, lockstep, lending, `sharing` and `basis`. A line marked `#!` must get the one error."""

import pytest

from reconciler.model.policy import compose
from tests.support.planning.configs import doc, group, load, marked_lines, refused


def bundle(spec, name="b"):
    return doc(f"PolicyBundle/{name}", spec)


def curve(points):
    return bundle(f"throughput: {points} #!")


def hall(bundle_name):
    return doc("Topology/more", f"policyBundle: {bundle_name}\nnodes: [{{names: x1, model: dgx-h100, driver: sim}}]")


def job(members="n1", more=""):
    return group(f"members: {members}\npolicyBundle: b\n{more}")


def load_target(basis, element="feed"):
    return doc("LoadTarget/t", f"element: {element}\nlimit: 90kW\nbasis: {basis}")


LOCKSTEP = "dpm: {strategy: lockstep}"
LIMITS = "gpuLimits:\n  {}: [500, 500, 500, 500, 500, 500, 500, 500] #!".format
SLOWDOWN = "limits:\n  gpu:\n    target: 700W\n    maxSlowdown: {}".format
METERED = doc("Topology/more", "elements: [{name: pdu, limit: 100kW, meter: {url: 'https://pdu/power'}}]")
SLURM = doc("Site/s", "slurm: {rules: [{policyBundle: b}]}")
INVALID = "invalid-value"

MISTAKES = {
    "a misspelt curve": (curve("trainig"), INVALID, "trainig", "did you mean training"),
    "a list for a curve": (curve("[400, 700]"), INVALID, "training or inference"),
    "one point": (curve("{700W: 100%}"), INVALID, "2 to 100 points"),
    "too many points": (curve({f"{watts}W": "50%" for watts in range(200, 301)}), INVALID, "2 to 100 points"),
    "a speed that falls": (curve("{400W: 90%, 700W: 80%}"), INVALID, "from 90% at 400W to 80% at 700W"),
    "a speed above full": (curve("{400W: 80%, 700W: 110%}"), INVALID, "110%"),
    "no speed at all": (curve("{400W: 0%, 700W: 100%}"), INVALID, "400W: 0%"),
    "a speed without its percent sign": (curve("{400W: 80, 700W: 100}"), INVALID, "400W: 80"),
    "a point without a speed": (curve("{400W: , 500W: 90%, 700W: 100%}"), INVALID, "400W"),
    "caps and speeds swapped": (curve("{80%: 400W, 100%: 700W}"), INVALID, "80%: 400W"),
    "a cap that is no power": (curve("{low: 80%, 700W: 100%}"), INVALID, "low"),
    "a cap of 0%": (curve("{0%: 10%, 100%: 100%}"), INVALID, "above 0%"),
    "a cap of 0W": (curve("{0W: 10%, 700W: 100%}"), INVALID, "0W"),
    "one cap in two spellings": (curve("{700W: 90%, 0.7kW: 100%}"), INVALID, "the same cap"),
    "one cap in watts and in percent": (curve("{350W: 70%, 50%: 80%}") + job(), INVALID, "dgx-h100", "the same cap"),
    "a speed that falls on this model": (curve("{400W: 70%, 50%: 80%}") + job(), INVALID, "dgx-h100", "falls"),
    "a slowdown and a floor": (
        bundle("throughput: training\nlimits:\n  gpu: {target: 700W, floor: 400W, maxSlowdown: 10%} #!"),
        INVALID,
        "not both",
    ),
    "a slowdown without a curve": (bundle(SLOWDOWN("10% #!")) + job(), "missing-key", "throughput: training"),
    "a slowdown without a curve, for a topology": (bundle(SLOWDOWN("10% #!")) + hall("b"), "missing-key", "curve"),
    "a slowdown without a curve, for jobs": (bundle(SLOWDOWN("10% #!")) + SLURM, "missing-key", "curve"),
    "a slowdown above 100%": (bundle(SLOWDOWN("110% #!")), INVALID, "110%", "0% to 100%"),
    "a negative slowdown": (bundle(SLOWDOWN("-5% #!")), INVALID, "-5%"),
    "a slowdown in watts": (bundle(SLOWDOWN("400W #!")), INVALID, "400W", "percentage"),
    "a slowdown for CPUs": (bundle("limits:\n  cpu: {target: 200W, maxSlowdown: 5%} #!"), "unknown-key", "maxSlowdown"),
    "a misspelt strategy": (bundle("dpm: {strategy: lock-step} #!"), INVALID, "lockstep?"),
    "lockstep with steering": (bundle(f"{LOCKSTEP} #!\nsteering: {{enabled: true}}"), INVALID, "enabled: false"),
    "lockstep that lends, and so steers": (
        bundle(f"{LOCKSTEP} #!\nsteering: {{lend: true}}") + job(),
        INVALID,
        "enabled: false",
    ),
    "lockstep over the topology's steering": (
        bundle(f"{LOCKSTEP} #!") + hall("MaxLPS") + job("x1"),
        INVALID,
        "MaxLPS enables steering",
    ),
    "steering over the topology's lockstep": (
        bundle("steering: {enabled: true} #!") + bundle(LOCKSTEP, "even") + hall("even") + job("x1"),
        INVALID,
        "bundle even",
    ),
    "lockstep over the topology's steering, for jobs": (
        bundle(f"{LOCKSTEP} #!") + hall("MaxLPS") + SLURM,
        INVALID,
        "MaxLPS enables steering",
    ),
    "lockstep with gpuLimits": (bundle(LOCKSTEP) + job("n1", LIMITS("n1")), INVALID, "gpuLimits", "lockstep"),
    "the topology's lockstep with gpuLimits": (
        bundle("") + bundle(LOCKSTEP, "even") + hall("even") + job("x1", LIMITS("x1")),
        INVALID,
        "lockstep",
    ),
    "lending at once": (bundle("steering: {lend: true, lendAfter: 0s} #!"), INVALID, "lendAfter", "above zero"),
    "lending after no duration": (bundle("steering: {lend: true, lendAfter: soon} #!"), INVALID, "soon"),
    "lending neither on nor off": (bundle("steering: {lend: 30%} #!"), INVALID, "true or false"),
    "a misspelt sharing": (doc("Site/s", "sharing: priorty #!"), INVALID, "priorty", "priority?"),
    "a misspelt basis": (load_target("metered #!"), INVALID, "metered", "caps", "measured"),
    "a measured target without a meter": (load_target("measured #!"), INVALID, "feed has no meter"),
}


@pytest.mark.parametrize("case", MISTAKES)
def test_one_mistake_gets_one_error_on_its_line(tmp_path, case):
    text, code, *mentions = MISTAKES[case]
    errors = refused(load, tmp_path, text)
    assert [(error.code, error.line) for error in errors] == [(code, line) for line in marked_lines(text)], errors
    assert [words for words in mentions if words not in errors[0].message] == [], errors[0].message


FINE = {
    "lockstep that lends": bundle(f"{LOCKSTEP}\nsteering: {{enabled: false, lend: true, lendAfter: 2m}}") + job(),
    "lockstep that turns the topology's steering off": bundle(f"{LOCKSTEP}\nsteering: {{enabled: false}}")
    + hall("MaxLPS")
    + job("x1"),
    "gpuLimits under a strategy that replaces lockstep": bundle("dpm: {strategy: proportional}")
    + bundle(LOCKSTEP, "even")
    + hall("even")
    + job("x1", LIMITS("x1")),
    "a slowdown whose curve a topology may bring": bundle(SLOWDOWN("10%")),
    "a measured target with a meter": METERED + load_target("measured", "pdu"),
    "a target by caps without a meter": load_target("caps"),
    "either sharing": doc("Site/s", "sharing: stable"),
}


@pytest.mark.parametrize("case", FINE)
def test_what_loads(tmp_path, case):
    assert list(load(tmp_path, FINE[case]).warnings) == []


@pytest.mark.parametrize(("lend", "codes"), [("", ["no-effect"]), ("lend: false, ", [])])
def test_lend_after_without_lend_is_warned_of(tmp_path, lend, codes):
    site = load(tmp_path, bundle(f"steering: {{{lend}lendAfter: 2m}}"))
    assert [warning.code for warning in site.warnings] == codes


POINTS = "throughput: {200W: 40%, 400W: 80%, 700W: 100%}"
FLOORS = {
    "on a line between two points": (POINTS, "target: 700W, maxSlowdown: 10%", 550),
    "up to a whole watt": (POINTS, "target: 700W, maxSlowdown: 10.1%", 549),
    "against the speed at the request": (POINTS, "target: 400W, maxSlowdown: 25%", 300),
    "never below the hardware minimum": (POINTS, "target: 700W, maxSlowdown: 90%", 200),
    "none at all": (POINTS, "target: 700W, maxSlowdown: 0%", 700),
    "where the curve is flat": ("throughput: {300W: 70%, 500W: 100%}", "target: 700W, maxSlowdown: 0%", 500),
    "below the first point": ("throughput: {400W: 80%, 700W: 100%}", "target: 700W, maxSlowdown: 50%", 250),
    "points in any order and unit": ("throughput: {100%: 1, 0.4kW: 0.8}", "target: 700W, maxSlowdown: 10", 550),
    "built in, for training": ("throughput: training", "target: 700W, maxSlowdown: 10%", 480),
    "built in, for inference": ("throughput: inference", "target: 700W, maxSlowdown: 10%", 490),
}


@pytest.mark.parametrize(("points", "limit", "floor"), FLOORS.values(), ids=FLOORS)
def test_the_floor_that_a_slowdown_gives(tmp_path, points, limit, floor):
    site = load(tmp_path, bundle(f"{points}\nlimits: {{gpu: {{{limit}}}}}") + job())
    assert compose(site, "dgx-h100", "hall", "b").gpu_floor == floor


def test_a_slowdown_takes_its_curve_from_the_topology(tmp_path):
    site = load(tmp_path, bundle(SLOWDOWN("10%")) + bundle(POINTS, "curved") + hall("curved") + job("x1"))
    assert compose(site, "dgx-h100", "more", "b").gpu_floor == 550
