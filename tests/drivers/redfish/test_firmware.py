"""NVIDIA's lagging requests, OpenBMC's disabled controls, and GPUs that obey late."""

import json

import pytest
from aiohttp import web

from tests.support.needs import shared_data
from tests.support.services.bmcs import (
    PROCESSORS,
    RequestedLag,
    bmcs,
    capping,
    first_read,
    redfish,
    redfish_node,
    small_tree,
    tree_server,
)

PAIR = {"flavor": "h100", "gpus": {"count": 2, "min": 200, "max": 700}}
YES, NO, MAYBE = "confirmed", "refused", "unconfirmed"
METRICS = f"{PROCESSORS}/GPU_0/Metrics"
both_ways = pytest.mark.parametrize("expand", [False, True], ids=["plain", "expanded"])


def verdicts(results):
    return {(result.outcome, result.cap) for result in results}


def limits(reading):
    return {(gpu.cap, gpu.enforced) for gpu in reading.gpus}


@both_ways
def test_set_point_confirms_a_write_while_the_request_lags(expand):
    with bmcs(["a"], PAIR, expand=expand, persistence=True) as fleet, redfish() as client:
        reading = client.read(node := fleet.node("a"))
        client.write(node, capping(reading, 600))
        fleet.fault("a", "requested-lag")
        assert verdicts(client.write(node, capping(reading, 400))) == {(YES, 400)}
        assert limits(client.read(node)) == {(600, 400)}
        assert verdicts(client.write(node, capping(reading, 650))) == {(YES, 650)}
        fleet.heal()
        assert limits(client.read(node)) == {(650, None)}


def test_the_recorded_gb300_with_its_lag():
    tree, lag = json.loads(shared_data("redfish/supermicro-gb300.json").read_text()), RequestedLag()
    with tree_server(tree, lag) as (url, _), redfish() as client:
        reading = client.read(node := redfish_node(url))
        assert verdicts(client.write(node, capping(reading, 900), cut=True)) == {(YES, 900)}
        assert limits(client.read(node)) == {(1400, 900)}
        lag.catch_up()
        assert limits(client.read(node)) == {(900, None)}


def test_a_write_that_a_lower_limit_hides_is_in_doubt_until_the_request_shows():
    with bmcs(["a"], PAIR, persistence=True) as fleet, redfish() as client:
        reading = client.read(node := fleet.node("a"))
        client.write(node, capping(reading, 400))
        fleet.fault("a", "enforced", value=350)
        fleet.fault("a", "requested-lag")
        (result,) = client.write(node, capping(reading, {0: 500}))
        assert (result.outcome, "does not yet show the request" in result.detail) == (MAYBE, True)
        fleet.fault("a", "requested-lag", 1)
        client.read(node)
        assert client.read(node).gpus[0].cap == 500


def test_a_mask_that_lags_is_no_failure_and_is_not_believed():
    with bmcs(["a"], PAIR, profiles=0b1110) as fleet, redfish() as client:
        fleet.fault("a", "requested-lag")
        reading, gpu = client.read(node := fleet.node("a")), fleet.hardware("a").gpus[0]
        for wanted in (0b0110, 0b1100, 0, 0b0010):
            assert verdicts(client.write(node, capping(reading, {0: 500}, profiles=wanted))) == {(YES, 500)}
            assert (gpu.profiles, client.read(node, profiles=True).gpus[0].profiles) == (wanted, 0)
        fleet.fault("a", "error")
        assert client.write(node, capping(reading, {0: None}, profiles=0b1000))[0].outcome == MAYBE


@both_ways
@pytest.mark.parametrize("cut", [False, True])
def test_a_disabled_gpu_is_uncapped_until_written_and_again_after_a_reboot(expand, cut):
    with bmcs(["a"], PAIR, expand=expand) as fleet:
        fleet.set_caps("a", 250)
        fleet.fault("a", "control-disabled")
        reading = first_read(node := fleet.node("a"))
        assert limits(reading) == {(700, None)}
        with redfish() as client:
            assert verdicts(client.write(node, capping(reading, 500), reading.hint, cut=cut)) == {(YES, 500)}
            assert (limits(client.read(node)), fleet.caps("a")) == ({(500, None)}, [500, 500])
            fleet.fault("a", "reboot")
            assert limits(first_read(node)) == {(700, None)}
            assert verdicts(client.write(node, capping(reading, 400), cut=cut)) == {(YES, 400)}
        assert fleet.caps("a") == [400, 400]
        assert {stored.after for stored in fleet.writes} == {700, 500, 400}


@pytest.mark.parametrize(("watts", "fault"), [(100, None), (500, "lying")], ids=["refused", "ignored"])
def test_a_stale_set_point_is_never_put_in_force(watts, fault):
    with bmcs(["a"], PAIR) as fleet, redfish() as client:
        fleet.set_caps("a", 250)
        fleet.fault("a", "control-disabled")
        reading = client.read(node := fleet.node("a"))
        if fault:
            fleet.fault("a", fault, 1)
        assert client.write(node, capping(reading, {0: watts}))[0].outcome != YES
        assert fleet.caps("a") == [700, 700]


def test_the_mode_is_sent_only_to_a_gpu_that_showed_it_disabled():
    tree = small_tree()
    tree[METRICS]["PowerLimitWatts"] |= {"SetPoint": None, "ControlMode": "Disabled"}
    with tree_server(tree) as (url, seen), redfish() as client:
        assert verdicts(client.write(redfish_node(url), capping(client.read(redfish_node(url)), 500))) == {(YES, 500)}
    assert [(sent.path.split("/")[-2], sent.body["PowerLimitWatts"]) for sent in seen if sent.body] == [
        ("GPU_0", {"SetPoint": 500}),
        ("GPU_0", {"SetPoint": 500, "ControlMode": "Automatic"}),
        ("GPU_1", {"SetPoint": 500}),
    ]


def test_a_bmc_that_takes_no_mode_leaves_the_gpu_at_its_maximum():
    tree = small_tree(["GPU_0"])
    metrics = tree[METRICS]
    metrics["PowerLimitWatts"]["ControlMode"] = "Disabled"

    def answer(request):
        limit = seen[-1].body["PowerLimitWatts"] if request.method == "PATCH" else {}
        if "ControlMode" in limit:
            return web.json_response({"@Message.ExtendedInfo": [{"MessageId": "Base.1.PropertyUnknown"}]}, status=400)
        metrics["PowerLimitWatts"] |= limit
        return web.json_response(metrics)

    tree[METRICS] = answer
    with tree_server(tree) as (url, seen), redfish() as client:
        (result,) = client.write(redfish_node(url), capping(client.read(redfish_node(url)), 500))
    assert result[1:4] == (
        MAYBE,
        700,
        "the GPU's power control stays disabled: the BMC answered HTTP 400 PropertyUnknown",
    )


def test_a_gpu_that_obeys_late_shows_it_in_the_draw():
    with bmcs(["a"], PAIR) as fleet, redfish() as client:
        reading = client.read(node := fleet.node("a"))
        fleet.fault("a", "slow-obey", value=600)
        assert {result[1:5] for result in client.write(node, capping(reading, 400))} == {(YES, 400, "", 700)}
        fleet.heal()
        assert {gpu.draw for gpu in client.read(node).gpus} == {400}
