"""Fill gives exactly what its step-by-step definition does."""

from itertools import pairwise
from math import ceil
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from reconciler.model.layout import UNKNOWN
from reconciler.planner.budgets.matrix import budgets_for
from reconciler.planner.budgets.power_graph import graph_of
from reconciler.planner.power import fill as halving
from tests.support.planning import power_reference
from tests.support.planning.power_sites import RATIOS, START, seeded, site_of

PRIME_RATIOS = ["99.991%", "99.989%", "99.971%", "99.961%", "99.929%", "99.923%", "99.907%"]


def box(gpus):
    return {"flavor": "a", "gpus": {"count": gpus, "min": 100, "max": 700}, "overhead": 77}


def both_fills(specs, rungs, lower, upper, step, lockstep=()):
    """The product's caps and the definition's, and the product's budgets. `lockstep` has lists of slots."""
    site, config = site_of(specs), power_reference.Config(specs)
    extra = np.zeros(len(site.nodes), dtype=np.int64)
    budgets = budgets_for(graph_of(site), site.layout, {}, [], extra, 700 * site.layout.size)
    leader = np.full(len(rungs), UNKNOWN)
    for slots in lockstep:
        leader[slots] = slots[0]
    ladder = halving.Ladder(*np.array(rungs, dtype=np.int64).T, step, leader if lockstep else None)
    caps = halving.fill(budgets, ladder, np.array(lower), np.array(upper)).tolist()
    by_chip = [dict(zip(config.chips, column, strict=True)) for column in (rungs, lower, upper)]
    units = [{config.chips[slot] for slot in slots} for slots in lockstep]
    expected = power_reference.fill(*by_chip, list(config.element_budgets(START).values()), step, units)
    return caps, [expected[chip] for chip in config.chips], budgets


def random_fill(random, *, nodes, steps, chain=()):
    """Racks on two feeds, hung from a chain of lossy elements, with limits that bind somewhere on the ladder."""
    elements = [{"name": f"up{at}", "efficiency": ratio} for at, ratio in enumerate(chain)]
    for above, below in pairwise(elements):
        below["parents"] = [above["name"]]
    feeds = [{"name": name, "parents": [each["name"] for each in elements[-1:]]} for name in ("a", "b")]
    racks = [{"name": f"r{at}", "parents": random.choice([["a", "b"], ["a"], ["b"]])} for at in range(3)]
    elements += [each | {"efficiency": random.choice(RATIOS)} for each in feeds + racks]
    elements = [each | {"limit": 1, "staticLoad": random.randint(0, 9)} for each in elements]
    parents = [["r0"], ["r1"], ["r2"], ["r0", "r1"], ["r0", "r1", "r2"], []]
    topology = {
        "elements": elements,
        "surviveLossOf": random.choice([[], ["a"], ["a", "b", "r1"]]),
        "nodes": [
            {"names": f"n{at}", "model": "box", "parents": random.choice(parents), "driver": "sim"}
            for at in range(nodes)
        ],
    }
    specs = {"DeviceModel/box": box(4), "Topology/site": topology}
    config = power_reference.Config(specs)

    # Few kinds of GPU, so that ties are common.
    kinds = []
    for _ in range(random.randint(1, 5)):
        minimum, floor, request = sorted(random.choice([100, 400, 700, random.randint(100, 700)]) for _ in range(3))
        bounds = sorted(random.randint(minimum, request) for _ in range(2))
        lower, upper = random.choice([(minimum, request), (minimum, request), (floor, request), bounds])
        kinds.append((power_reference.Rungs(minimum, floor, request, random.randint(0, 2)), lower, upper))
    kinds.append((power_reference.Rungs(100, 330, 700, 1), 100, 700))
    rungs, lower, upper = zip(*(random.choice(kinds) for _ in config.chips), strict=True)

    budgets = config.element_budgets(START)
    for element in elements:
        cases = [budget for name, budget in budgets.items() if name.split()[0] == element["name"]]
        low, high = (
            max(case.load(dict(zip(config.chips, caps, strict=True))) for case in cases) for caps in (lower, upper)
        )
        element["limit"] = max(1, ceil(low + (high - low) * random.choice([*range(5, 130, 3), -1]) / 100))
    return both_fills(specs, rungs, lower, upper, random.choice(steps), random_lockstep(random, rungs))


def random_lockstep(random, rungs):
    """Groups that are each within one band, and may span racks and kinds of GPU."""
    groups, share = {}, random.choice([0, 0.3, 0.9])
    for slot, ladder in enumerate(rungs):
        if random.random() < share:
            groups.setdefault((ladder.band, random.randint(0, 2)), []).append(slot)
    return list(groups.values())


@seeded(25)
@given(st.randoms(use_true_random=True))
def test_thousands_of_steps(random):
    caps, expected, _ = random_fill(random, nodes=12, steps=[3, 7, 10])
    assert caps == expected


@pytest.mark.parametrize("few_steps", [2, 9])
@seeded(50)
@given(st.randoms(use_true_random=True))
def test_halving_all_the_way_down(few_steps, random):
    with patch.object(halving, "_FEW_STEPS", few_steps):
        caps, expected, _ = random_fill(random, nodes=4, steps=[10, 25, 37, 1000])
    assert caps == expected


@seeded(15)
@given(st.randoms(use_true_random=True))
def test_fractions_too_fine_for_64_bits(random):
    with patch.object(halving, "_FEW_STEPS", 30):
        caps, expected, budgets = random_fill(random, nodes=6, steps=[10, 37], chain=PRIME_RATIOS)
    assert caps == expected
    assert budgets.room.dtype == object


FLEX, SHORT = power_reference.Rungs(100, 400, 700, 0), power_reference.Rungs(100, 400, 500, 0)
LATER = FLEX._replace(band=1)


@pytest.mark.parametrize(
    ("rungs", "watts", "step", "expected"),
    [
        pytest.param([FLEX, FLEX], 1000, 10, [500, 500], id="a band rises together"),
        pytest.param([FLEX, FLEX], 1019, 10, [510, 500], id="a tie goes to the lower index"),
        pytest.param([FLEX, SHORT], 1000, 10, [550, 450], id="by fraction of the rung, not by watts"),
        pytest.param([LATER, FLEX], 700, 10, [300, 400], id="floors go band by band"),
        pytest.param([LATER, FLEX], 900, 10, [400, 500], id="every floor comes before any request"),
        pytest.param([LATER, FLEX], 1200, 10, [500, 700], id="requests go band by band"),
        pytest.param([FLEX, FLEX], 1400, 37, [700, 700], id="a cap lands on its bound"),
        pytest.param([FLEX, FLEX], 1000, 37, [518, 481], id="or else on a multiple of the step"),
        pytest.param([FLEX, LATER._replace(request=405)], 1005, 100, [600, 405], id="one stops, the others go on"),
        pytest.param([FLEX, FLEX], 150, 10, [100, 100], id="nobody rises under a budget that is over"),
    ],
)
def test_the_ladder(rungs, watts, step, expected):
    node = {"names": "n", "model": "box", "parents": ["feed"], "driver": "sim"}
    topology = {"elements": [{"name": "feed", "limit": watts + 77}], "nodes": [node]}
    bounds = [each.minimum for each in rungs], [each.request for each in rungs]
    caps, defined, _ = both_fills({"DeviceModel/box": box(2), "Topology/site": topology}, rungs, *bounds, step)
    assert caps == defined == expected


@pytest.mark.parametrize(
    ("rungs", "watts", "expected"),
    [
        pytest.param([FLEX, FLEX, LATER], 1419, [500, 500, 410], id="a step that fits only one goes to another group"),
        pytest.param([FLEX, SHORT, LATER], 1400, [550, 450, 400], id="unlike GPUs keep to one fraction"),
        pytest.param([FLEX, FLEX, FLEX], 1520, [510, 510, 500], id="a tie is taken at the first GPU's turn"),
    ],
)
def test_the_first_two_gpus_in_lockstep(rungs, watts, expected):
    node = {"names": "n", "model": "box", "parents": ["feed"], "driver": "sim"}
    topology = {"elements": [{"name": "feed", "limit": watts + 77}], "nodes": [node]}
    bounds = [each.minimum for each in rungs], [each.request for each in rungs]
    caps, defined, _ = both_fills({"DeviceModel/box": box(3), "Topology/site": topology}, rungs, *bounds, 10, [[0, 1]])
    assert caps == defined == expected
