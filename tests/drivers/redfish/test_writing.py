import itertools
from collections import Counter

import pytest
from aiohttp import web

from reconciler.drivers.redfish.http import parallel_requests
from tests.support.services.bmcs import (
    PROCESSORS,
    bmcs,
    capping,
    first_read,
    redfish,
    redfish_node,
    small_tree,
    tree_server,
)

PAIR = {"flavor": "h100", "gpus": {"count": 2, "min": 200, "max": 700}}
GRACE = PAIR | {"cpus": {"count": 2, "min": 50, "max": 300}}
YES, NO, MAYBE = "confirmed", "refused", "unconfirmed"


@pytest.fixture(autouse=True)
def never_slow(monkeypatch):
    """These tests count requests and connections, so a busy test machine must not pass for a slow BMC."""
    monkeypatch.setattr(parallel_requests, "SLOW", 60)


def outcomes(results):
    assert all((result.outcome == YES) != bool(result.detail) for result in results)
    return [result.outcome for result in results]


def methods(fleet):
    return Counter(request.method for request in fleet.requests)


COSTS = {
    "all alike": (False, 500, {"PATCH": 8, "GET": 8}),
    "all alike, expanded": (True, 500, {"PATCH": 8, "GET": 1}),
    "one GPU, whose UUID is checked": (False, {3: 500}, {"PATCH": 1, "GET": 2}),
    "each its own, expanded": (True, {index: 300 + index for index in range(8)}, {"PATCH": 8, "GET": 2}),
}


@pytest.mark.parametrize(("expand", "watts", "requests"), COSTS.values(), ids=COSTS)
def test_no_needless_request(expand, watts, requests):
    with bmcs(["a"], expand=expand) as fleet, redfish() as client:
        reading = first_read(fleet.node("a"))
        fleet.requests.clear()
        results = client.write(fleet.node("a"), writes := capping(reading, watts), reading.hint)
        assert [result[:3] for result in results] == [(write, YES, write.watts) for write in writes]
        assert [(stored.uuid, stored.after) for stored in fleet.writes] == [write[1:3] for write in writes]
        assert methods(fleet) == requests


# The fault, the outcomes, the caps afterwards, and how many PATCHes it took.
FAULTS = {
    "If-Match is required": (("need-if-match",), [YES, YES], [500, 500], 2),
    "an ETag that changes on every read": (("etag",), [YES, YES], [500, 500], 3),
    "only a strong ETag": (("strong-etag",), [YES, YES], [500, 500], 4),
    "no If-Match at all": (("no-if-match",), [YES, YES], [500, 500], 5),
    "tasks": (("task", None, 0.01), [YES, YES], [500, 500], 2),
    "a failed task": (("failed-task", 1, 0.01), [NO, YES], [700, 500], 2),
    "an endless task": (("task", None, 60), [MAYBE, NO], [700, 700], 1),
    "throttled once": (("throttled", 1), [YES, YES], [500, 500], 3),
    "asked to wait long": (("unavailable", None, 600), [NO, NO], [700, 700], 1),
    "busy once": (("busy", 1), [YES, YES], [500, 500], 3),
    "busy": (("busy",), [NO, NO], [700, 700], 3),
    "a refused value": (("refuse", 1), [NO, YES], [700, 500], 2),
    "read-only": (("read-only",), [NO, NO], [700, 700], 2),
    "one internal error": (("error", 1), [YES, YES], [500, 500], 3),
    "internal errors": (("error",), [MAYBE, MAYBE], [700, 700], 3),
    "an error that landed": (("error-landed",), [YES, YES], [500, 500], 2),
    "a write that may yet land": (("late", 1, 60), [MAYBE, YES], [700, 500], 2),
    "a lie": (("lying",), [MAYBE, MAYBE], [700, 700], 2),
    "hung on write": (("hung-write",), [MAYBE, NO], [700, 700], 1),
    "a dropped connection": (("dropped",), [YES, YES], [500, 500], 2),
}


@pytest.mark.parametrize("expand", [False, True])
@pytest.mark.parametrize(("fault", "expected", "caps", "patches"), FAULTS.values(), ids=FAULTS)
def test_faults(expand, fault, expected, caps, patches):
    with bmcs(["a"], PAIR, expand=expand) as fleet, redfish() as client:
        node = fleet.node("a", writeTimeout=0.3 if expected == [MAYBE, NO] else 30)
        reading = client.read(node)
        fleet.fault("a", *fault)
        assert outcomes(client.write(node, capping(reading, 500))) == expected
        assert (fleet.caps("a"), methods(fleet)["PATCH"]) == (caps, patches)


def test_the_if_match_style_is_remembered_in_the_hint():
    with bmcs(["a"], PAIR) as fleet:
        fleet.fault("a", "no-if-match")
        with redfish() as client:
            client.write(fleet.node("a"), capping(client.read(fleet.node("a")), 500))
            reading = client.read(fleet.node("a"))
        fleet.requests.clear()
        with redfish() as client:
            client.write(fleet.node("a"), capping(reading, 400), reading.hint)
        assert (fleet.caps("a"), methods(fleet)) == ([400, 400], {"PATCH": 2, "GET": 2})


def test_a_write_to_a_closed_port_was_never_sent():
    with bmcs(["a"], PAIR) as fleet:
        reading = first_read(node := fleet.node("a"))
    with redfish() as client:
        results = client.write(node, capping(reading, 500), reading.hint)
    assert {result[1:4] for result in results} == {(NO, None, "cannot connect: connection refused")}


@pytest.mark.parametrize("expand", [False, True])
@pytest.mark.parametrize(("fault", "expected"), [(None, [YES, NO]), ("throttled", [NO, NO]), ("error", [MAYBE, NO])])
def test_nothing_is_sent_once_writing_is_called_off(expand, fault, expected):
    with bmcs(["a"], PAIR, expand=expand) as fleet, redfish() as client:
        reading = client.read(fleet.node("a"))
        if fault:
            fleet.fault("a", fault, 1)
        results = client.write(fleet.node("a"), capping(reading, 500), may_write=lambda: not methods(fleet)["PATCH"])
        assert (outcomes(results), methods(fleet)["PATCH"]) == (expected, 1)


@pytest.mark.parametrize("expand", [False, True])
@pytest.mark.parametrize("watts", [{0: 300}, {0: 300, 1: 400}, dict.fromkeys(range(7), 300), 300], ids=str)
def test_a_write_follows_its_uuid(expand, watts):
    with bmcs(["a"], expand=expand) as fleet, redfish() as client:
        reading = client.read(fleet.node("a"))
        fleet.fault("a", "renumber")
        results = client.write(fleet.node("a"), writes := capping(reading, watts))
        assert sorted((stored.uuid, stored.after) for stored in fleet.writes) == sorted(write[1:3] for write in writes)
        assert set(outcomes(results)) == {YES}


def test_a_gpu_that_is_gone_is_refused_and_the_rest_are_written():
    with bmcs(["a"], PAIR) as fleet, redfish() as client:
        reading = client.read(fleet.node("a"))
        fleet.fault("a", "missing-gpu", value=0)
        assert outcomes(client.write(fleet.node("a"), capping(reading, 500))) == [NO, YES]


@pytest.mark.parametrize(("same_command", "expected"), [(True, [NO, YES]), (False, [YES, YES])])
def test_a_replacement_is_written_only_if_it_is_what_was_read(same_command, expected):
    tree = small_tree([f"GPU_{index}" for index in range(4)])
    with tree_server(tree) as (url, _), redfish() as client:
        node = redfish_node(url)
        hint = (client.read(node) if same_command else first_read(node)).hint
        tree[f"{PROCESSORS}/GPU_0"]["UUID"] = "another"
        reading = client.read(node, hint)
        results = client.write(node, capping(reading, {0: 300})) + client.write(node, capping(reading, {1: 400}))
    assert outcomes(results) == expected


def resetting(tree, name, when):
    """The GPU's metrics, on a BMC that resets the connection in place of any request for which `when` holds.

    Any other PATCH stores 500 W.
    """
    metrics = tree[path := f"{PROCESSORS}/{name}/Metrics"]

    def answer(request):
        if when(request):
            request.transport.abort()
        elif request.method == "PATCH":
            metrics["PowerLimitWatts"] |= {"SetPoint": 500}
        return web.json_response(metrics)

    tree[path] = answer


def test_a_write_lost_with_its_connection_is_sent_again():
    tree, patches = small_tree(), itertools.count()
    resetting(tree, "GPU_0", lambda request: request.method == "PATCH" and not next(patches))
    with tree_server(tree) as (url, _), redfish() as client:
        assert outcomes(client.write(redfish_node(url), capping(client.read(redfish_node(url)), 500))) == [YES, YES]


def test_a_bmc_that_resets_every_used_connection_gets_each_write_once():
    names, used = [f"GPU_{index}" for index in range(4)], []
    tree = small_tree(names)
    for name in names:
        resetting(tree, name, lambda request: request.transport in used or used.append(request.transport))
    with tree_server(tree) as (url, seen), redfish() as client:
        assert outcomes(client.write(redfish_node(url), capping(client.read(redfish_node(url)), 500))) == [YES] * 4
    assert [request.method for request in seen].count("PATCH") == 4


def test_a_persistent_limit_outlives_a_reboot_until_it_is_reset():
    with bmcs(["a"], GRACE, persistence=True) as fleet, redfish() as client:
        node = fleet.node("a")
        reading = client.read(node, cpus=True)
        assert outcomes(client.write(node, capping(reading, 500) + capping(reading, 100, cpu=True))) == [YES] * 4
        assert [cpu.cap for cpu in client.read(node, cpus=True).cpus] == fleet.cpu_caps("a") == [100, 100]
        resets = capping(reading, {0: None}, reset=True) + capping(reading, {0: None}, cpu=True, reset=True)
        assert [result[1:3] for result in client.write(node, resets)] == [(YES, 700), (YES, 300)]
        assert methods(fleet)["POST"] == 1
        fleet.fault("a", "reboot")
        assert fleet.caps("a") == [700, 500]


def test_a_lower_limit_from_elsewhere_is_not_drift():
    with bmcs(["a"], PAIR, persistence=True) as fleet, redfish() as client:
        reading = client.read(fleet.node("a"))
        fleet.fault("a", "enforced", value=350)
        assert outcomes(client.write(fleet.node("a"), capping(reading, 500))) == [YES, YES]
        assert {(gpu.cap, gpu.enforced, gpu.draw) for gpu in client.read(fleet.node("a")).gpus} == {(500, 350, 350)}


def test_profiles_converge_on_the_requested_mask():
    with bmcs(["a"], PAIR, profiles=0b1110) as fleet, redfish() as client:
        node = fleet.node("a")
        reading = client.read(node)
        assert reading.gpus[0].profiles is None
        for wanted, outcome, after in ((0b0110, YES, 0b0110), (0b1100, YES, 0b1100), (1, NO, 0b1100), (0, YES, 0)):
            assert outcomes(client.write(node, capping(reading, {0: None}, profiles=wanted))) == [outcome]
            gpu = client.read(node, profiles=True).gpus[0]
            assert (gpu.profiles, gpu.supported_profiles) == (after, 0b1110)
        # The cap lands, so the write is not refused.
        assert client.write(node, capping(reading, {0: 400}, profiles=1))[0][1:3] == (MAYBE, 400)


def test_a_task_monitor_that_vanishes_proves_nothing():
    tree = small_tree(["GPU_0"])
    with tree_server(tree) as (url, _), redfish() as client:
        reading = client.read(redfish_node(url))
        metrics = tree[f"{PROCESSORS}/GPU_0/Metrics"]
        tree[f"{PROCESSORS}/GPU_0/Metrics"] = lambda request: web.json_response(
            metrics, status=202 if request.method == "PATCH" else 200, headers={"Location": "/redfish/v1/gone"}
        )
        assert client.write(redfish_node(url), capping(reading, 500))[0][1:3] == (MAYBE, 700)
