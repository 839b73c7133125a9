"""Devices that cannot be read or are not as their model says, and a state that cannot be trusted or written."""

import pytest

from tests.support.sites.checked_hall import TOO_OLD, group, hall, running

PROD = group("n3", priority=0)
BEFORE = {"n1": [700, 700], "n2": [700, 700], "n3": [200, 200]}


@pytest.mark.parametrize("fault", ["down", "hung", "garbage", "unauthorized", "no-limit"])
def test_an_unread_node_counts_at_its_last_cap_and_after_the_grace_at_its_maximum(tmp_path, fault):
    with running(tmp_path) as site:
        site.drivers["n3"] = {"timeout": "50ms"} if fault == "hung" else {}
        site.fleet.fault("n3", fault)
        for site.ahead in (1000, 1200):
            done = site.apply()
            assert (done.code, done.report["results"], site.written()) == (3, {"n3": "unreachable"}, [])
            assert done.report["caps"]["n3"] == [None, None]
        site.ahead = 1301
        assert (site.apply().report["compliant"], site.caps()["n1"]) == (True, [450, 450])

        site.fleet.heal()
        site.drivers["n3"] = {}
        site.assert_converged(site.apply())
        assert site.caps() == BEFORE


def test_a_node_never_read_counts_at_its_maximum_at_once(tmp_path):
    with hall(tmp_path) as site:
        site.specs["ResourceGroup/batch"] = group(["n1", "n2"])
        site.fleet.fault("n3", "down")
        assert (site.apply("--adopt").code, site.caps()["n1"]) == (3, [450, 450])
        site.fleet.heal()
        assert (site.apply().code, site.caps()) == (0, BEFORE)


@pytest.mark.parametrize("expand", [False, True])
def test_an_extra_gpu_is_counted_at_its_maximum_and_not_written(tmp_path, expand):
    with hall(tmp_path, expand=expand) as site:
        site.specs["ResourceGroup/batch"] = group(["n1", "n2"])
        site.fleet.fault("n3", "extra-gpu")
        done = site.apply("--adopt")
        assert (done.code, done.said()) == (0, {"model-mismatch"})
        assert site.caps() == {"n1": [530, 530], "n2": [520, 520], "n3": [200, 200, 700]}
        site.fleet.fault("n3", "down")
        assert site.apply().report["budgets"][0]["load"] == 3500


@pytest.mark.parametrize("expand", [False, True])
@pytest.mark.parametrize("index", [0, 1])
def test_a_missing_gpu_is_unknown_and_its_neighbour_keeps_its_index(tmp_path, expand, index):
    with running(tmp_path, expand=expand) as site:
        site.specs["ResourceGroup/batch"]["policyBundle"] = "mid"
        site.fleet.fault("n1", "missing-gpu", value=index)
        done = site.apply()
        assert (done.code, done.report["caps"]["n1"]) == (3, [500, None] if index else [None, 500])
        site.fleet.heal()
        site.assert_converged(site.apply())
        assert site.caps()["n1"] == [500, 500]


@pytest.mark.parametrize(("maximum", "cap", "uncapped"), [(600, 600, 4500), (800, 700, 4700)])
def test_another_range_is_reported_and_the_worse_is_taken(tmp_path, maximum, cap, uncapped):
    with hall(tmp_path) as site:
        site.specs["ResourceGroup/batch"] = group("n1")
        site.fleet.fault("n1", "other-range", value=maximum)
        site.fleet.set_caps("n1", maximum)
        done = site.apply("--adopt")
        assert (done.code, done.said(), site.caps()["n1"]) == (0, {"model-mismatch"}, [cap, cap])
        assert done.report["budgets"][0]["uncappedLoad"] == uncapped
        site.assert_converged(done)


@pytest.mark.parametrize("expand", [False, True])
def test_a_write_follows_its_gpu_when_the_gpus_are_renumbered_during_the_pass(tmp_path, expand):
    with running(tmp_path, expand=expand) as site:
        first, second = site.fleet.hardware("n3").gpus
        site.specs["ResourceGroup/prod"] = group([{"node": "n3", "gpus": [0]}])
        site.at_write(1, lambda: site.fleet.fault("n3", "renumber"))
        assert (site.apply().code, first.cap, second.cap) == (0, 700, 200)


def test_a_gpu_that_cannot_be_read_after_a_renumbering_does_not_inherit_the_cap_of_its_slot(tmp_path):
    with hall(tmp_path, expand=True) as site:
        site.specs["ResourceGroup/job"] = group([{"node": "n1", "gpus": [1]}])
        site.apply("--adopt")
        site.fleet.fault("n1", "renumber")
        site.fleet.fault("n1", "missing-gpu", value=0)
        site.specs["ResourceGroup/job"]["members"] = "n2"
        for _ in range(2):
            assert site.apply().report["budgets"][0]["load"] == 300 + (200 + 700) + 2 * 700 + 2 * 200


def test_a_lower_limit_from_elsewhere_is_reported_and_not_fought(tmp_path):
    with running(tmp_path, persistence=True) as site:
        site.specs["ResourceGroup/batch"]["policyBundle"] = "mid"
        site.fleet.fault("n1", "enforced", value=300)
        assert site.apply().code == 0
        site.forget()
        again = site.apply()
        assert (again.code, again.said(), again.report["caps"]["n1"]) == (0, {"limited-elsewhere"}, [500, 500])
        assert site.written() == []


def test_a_removed_node_keeps_its_caps(tmp_path):
    with running(tmp_path) as site:
        del site.parents["n2"]
        site.specs["ResourceGroup/batch"]["members"] = "n1"
        done = site.apply()
        assert (done.code, done.said(), site.caps()) == (0, {"node-removed"}, BEFORE)


DAMAGE = {
    "emptied": lambda content: b"",
    "cut short": lambda content: content[: len(content) // 2],
    "overwritten": lambda content: b"not a database" * 1000,
    "one word changed": lambda content: content.replace(b"batch", b"botch"),
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_state_stops_every_command_before_any_write(tmp_path, damage):
    with running(tmp_path) as site:
        file = site.state / "ledger.db"
        file.write_bytes(damaged := damage(file.read_bytes()))
        site.specs["ResourceGroup/prod"] = PROD
        for outcome in (site.apply(), site.apply("--adopt"), site.run("plan"), site.run("status")):
            assert (outcome.code, outcome.said()) == (1, {"state-damaged"})
        assert (site.written(), file.read_bytes()) == ([], damaged)


@pytest.mark.parametrize("adopted", [False, True])
def test_a_state_that_cannot_be_written_stops_the_pass_before_any_write(tmp_path, adopted):
    with (running if adopted else hall)(tmp_path) as site:
        site.specs["ResourceGroup/prod"] = PROD
        options = [] if adopted else ["--adopt"]
        full = site.apply(*options, file_size=4096)
        assert (full.code, full.said(), site.written()) == (1, {"state-unavailable"}, [])
        site.assert_converged(site.apply(*options))


def test_a_raise_that_cannot_be_recorded_is_not_sent(tmp_path):
    with running(tmp_path) as site:
        site.specs["ResourceGroup/prod"] = PROD
        file = site.state / "ledger.db"
        content = file.read_bytes()
        site.at_write(1, lambda: file.write_bytes(b""))
        done = site.apply()
        assert (done.code, done.said("error")) == (3, {"state-damaged", "interrupted"})
        assert done.report["caps"] == site.caps() == {"n1": [450, 450], "n2": [450, 450], "n3": [200, 200]}
        file.write_bytes(content)
        site.ahead = TOO_OLD
        site.assert_converged(site.apply())


def test_a_saved_plan_is_stale_once_other_gpus_would_get_its_caps(tmp_path):
    with running(tmp_path, expand=True) as site:
        site.specs["ResourceGroup/prod"] = group([{"node": "n3", "gpus": [0]}], priority=0)
        assert site.run("plan", "--out", tmp_path / "plan.json").code == 0
        site.fleet.fault("n3", "renumber")
        done = site.apply("--plan", tmp_path / "plan.json")
        assert (done.code, site.written(), "renumbered" in str(done.report["diagnostics"])) == (1, [], True)


def test_an_adoption_that_was_killed_can_be_run_again(tmp_path):
    with hall(tmp_path) as site:
        site.specs["ResourceGroup/batch"] = group(["n1", "n2"])
        site.at_write(1, site.signal)
        assert site.apply("--adopt").code < 0
        site.assert_converged(site.apply("--adopt"))
        assert site.caps() == BEFORE
