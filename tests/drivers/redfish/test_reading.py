import asyncio
import copy
import json
import subprocess
import sys
import time

import pytest
from aiohttp import web

from reconciler.drivers.redfish.http import parallel_requests
from reconciler.drivers.redfish.settings import RedfishMeterSettings
from tests.support.needs import ROOT, shared_data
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

METRICS = f"{PROCESSORS}/GPU_0/Metrics"


@pytest.fixture(autouse=True)
def never_slow(monkeypatch):
    """These tests count requests and connections, so a busy test machine must not pass for a slow BMC."""
    monkeypatch.setattr(parallel_requests, "SLOW", 60)


def uuids(fleet, name="a"):
    return [gpu.uuid for gpu in fleet.hardware(name).slots().values()]


def recording(name):
    return json.loads(shared_data(f"redfish/{name}.json").read_text())


RECORDED = {
    "dgx-h100": ("H100 80GB HBM3", [(700, 200, 700, 700)] * 8, []),
    "supermicro-gb300": ("NVIDIA GB300", [(1400, 200, 1400, 1400)] * 4, [300, 300]),
    "gb200-no-gpu-limits": ("", [(None, None, None, None)] * 4, [300, 420]),
}


@pytest.mark.parametrize("name", RECORDED)
def test_recorded_trees(name):
    with tree_server(recording(name)) as (url, seen):
        reading = first_read(redfish_node(url), cpus=True, profiles=True)
        assert first_read(redfish_node(url), hint=reading.hint, cpus=True, profiles=True) == reading
    assert (reading.product, [gpu[1:5] for gpu in reading.gpus], [cpu.cap for cpu in reading.cpus]) == RECORDED[name]
    assert len({gpu.id for gpu in reading.gpus}) == len(reading.gpus)
    assert all((gpu.cap is None) == bool(gpu.problem) and gpu.profiles is None for gpu in reading.gpus)
    assert {request.method for request in seen} == {"GET"}


def test_recorded_writes_go_to_each_chip_and_persist_only_where_offered():
    bodies = {}
    for name in ("dgx-h100", "supermicro-gb300"):
        with tree_server(recording(name)) as (url, seen), redfish() as client:
            reading = client.read(redfish_node(url), cpus=True)
            results = client.write(redfish_node(url), capping(reading, {1: 500}) + capping(reading, 200, cpu=True))
        assert {result.outcome for result in results} == {"confirmed"}
        bodies[name] = [(sent.path.split("/", 5)[5], sent.body) for sent in seen if sent.method != "GET"]
    limit = {"PowerLimitWatts": {"SetPoint": 500}}
    assert bodies["dgx-h100"] == [("Processors/GPU_SXM_2/EnvironmentMetrics", limit)]
    assert bodies["supermicro-gb300"][:3] == [
        ("Processors/GPU_1/EnvironmentMetrics", limit | {"Oem": {"Nvidia": {"PowerLimitPersistency": True}}}),
        ("Processors/CPU_0/EnvironmentMetrics", {"PowerLimitWatts": {"SetPoint": 200}}),
        ("Controls/ProcessorModule_0_CPU_0_TDPPowerNonvolatile_0", {"ControlMode": "Automatic"}),
    ]


def test_a_recorded_sensor_whose_clock_is_the_epoch_is_believed():
    with tree_server(recording("supermicro-gb300")) as (url, _), redfish() as client:
        assert client.meter({"url": f"{url}/redfish/v1/Chassis/HGX_GPU_0/Sensors/HGX_GPU_0_Power_0"}).watts == 232.165


COSTS = {
    "plain": ({}, 9),
    "paged": ({"page_size": 2}, 13),
    "expanded": ({"expand": True}, 1),
    "expanded and paged": ({"expand": True, "page_size": 4}, 3),
}


@pytest.mark.parametrize(("options", "requests"), COSTS.values(), ids=COSTS)
def test_a_hint_spares_discovery(options, requests):
    with bmcs(["a"], **options) as fleet:
        fleet.set_demand("a", 321.5)
        first = first_read(fleet.node("a"))
        fleet.requests.clear()
        assert first_read(fleet.node("a"), hint=first.hint) == first
        assert [(gpu.id, gpu.draw) for gpu in first.gpus] == [(uuid, 321.5) for uuid in uuids(fleet)]
        assert (len(fleet.requests), fleet.connections("a")) == (requests, 2)


def test_a_bad_or_old_hint_is_not_believed(monkeypatch):
    with bmcs(["a", "b"]) as fleet:
        hint = first_read(fleet.node("a")).hint
        fleet.fault("a", "renumber")
        for bad in (first_read(fleet.node("b")).hint, hint[:-9], hint.replace("GPU_1", "GPU_2"), "{}", "\ud800"):
            assert [gpu.id for gpu in first_read(fleet.node("a"), hint=bad).gpus] == uuids(fleet)
        later = time.time() + 3601
        monkeypatch.setattr(time, "time", lambda: later)
        assert [gpu.id for gpu in first_read(fleet.node("a"), hint=hint).gpus] == uuids(fleet)


@pytest.mark.parametrize("expand", [False, True])
def test_renumbered_gpus_are_reported_with_their_own_caps(expand):
    with bmcs(["a"], expand=expand) as fleet:
        fleet.set_caps("a", [300, *[700] * 7])
        hint = first_read(fleet.node("a")).hint
        fleet.fault("a", "renumber")
        reading = first_read(fleet.node("a"), hint=hint)
        assert [gpu[:2] for gpu in reading.gpus] == list(zip(uuids(fleet), [*[700] * 7, 300], strict=True))


@pytest.mark.parametrize("expand", [False, True])
def test_gpus_that_come_and_go(expand, monkeypatch):
    with bmcs(["a"], expand=expand) as fleet, redfish() as client:

        def caps():
            return [gpu.cap for gpu in client.read(fleet.node("a")).gpus]

        assert caps() == [700] * 8
        fleet.fault("a", "missing-gpu", value=0)
        assert caps() == [None] + [700] * 7
        fleet.fault("a", "missing-gpu")
        assert caps() == [700] * 7
        fleet.heal()
        assert caps() == [700] * 8
        fleet.fault("a", "extra-gpu")
        later = time.time() + 121
        monkeypatch.setattr(time, "time", lambda: later)
        assert caps() == [700] * 9


@pytest.mark.parametrize("expand", [False, True])
def test_the_next_command_sees_an_added_gpu_at_once(expand):
    with bmcs(["a"], expand=expand) as fleet:
        hint = first_read(fleet.node("a")).hint
        fleet.fault("a", "extra-gpu")
        assert len(first_read(fleet.node("a"), hint=hint).gpus) == 9


@pytest.mark.parametrize("expand", [False, True])
def test_one_gpu_costs_one_request_with_only_the_hint(expand):
    with bmcs(["a"], expand=expand) as fleet, redfish() as client:
        fleet.set_caps("a", 500)
        first = first_read(fleet.node("a"))
        fleet.requests.clear()
        reading = client.read_one(fleet.node("a"), first.gpus[3].id, first.hint)
        assert (first.gpus[3] in reading.gpus, reading.hint, len(fleet.requests)) == (True, first.hint, 1)
        fleet.fault("a", "reboot")
        assert {gpu.cap for gpu in client.read_one(fleet.node("a"), first.gpus[3].id).gpus} == {700}
        fleet.fault("a", "missing-gpu", value=3)
        assert first.gpus[3].id not in [gpu.id for gpu in client.read_one(fleet.node("a"), first.gpus[3].id).gpus]
        fleet.fault("a", "down")
        assert client.read_one(fleet.node("a"), first.gpus[0].id).error


@pytest.mark.parametrize("expand", [False, True])
@pytest.mark.parametrize("same_command", [False, True])
def test_a_neighbour_s_persistent_cap_does_not_hide_a_reset(expand, same_command):
    with bmcs(["a"], expand=expand, persistence=True) as fleet, redfish() as earlier, redfish() as later:
        fleet.set_caps("a", 500)
        first = earlier.read(fleet.node("a"))
        earlier.write(fleet.node("a"), capping(first, {1: 500}))
        fleet.fault("a", "reboot")
        fleet.fault("a", "renumber")
        assert fleet.caps("a")[0] == 500
        reading = (earlier if same_command else later).read_one(fleet.node("a"), first.gpus[0].id, first.hint)
        assert {gpu.id: gpu.cap for gpu in reading.gpus}[first.gpus[0].id] == 700


@pytest.mark.parametrize("expand", [False, True])
@pytest.mark.parametrize("hinted", [False, True])
def test_one_cpu(expand, hinted):
    grace = {"flavor": "gb", "gpus": {"count": 2, "min": 200, "max": 700}, "cpus": {"count": 2, "min": 50, "max": 300}}
    with bmcs(["a"], grace, expand=expand) as fleet, redfish() as client:
        first = first_read(fleet.node("a"), cpus=True)
        assert first.cpus[1] in client.read_one(fleet.node("a"), first.cpus[1].id, first.hint if hinted else "").cpus


def test_a_root_that_needs_its_trailing_slash():
    tree = small_tree()
    tree["/redfish/v1/"], tree["/redfish/v1"] = tree["/redfish/v1"], status(404)
    with tree_server(tree) as (url, _):
        assert [gpu.cap for gpu in first_read(redfish_node(url)).gpus] == [700, 700]


def edited(changes, names=("GPU_0", "GPU_1")):
    tree = small_tree(names)
    for path, change in changes.items():
        tree[path] = tree.get(path, {}) | change if isinstance(change, dict) else change
    return tree


def limit(**fields):
    return edited({METRICS: {"PowerLimitWatts": fields}})


def status(code, **options):
    return lambda _: web.Response(status=code, **options)


def page(name, **rest):
    return {"Members": [{"@odata.id": f"{PROCESSORS}/{name}"}], **rest}


FIRST_UNKNOWN = [("GPU_0", None), ("GPU_1", 700)]
BY_PATH = [(f"{PROCESSORS}/GPU_0", 700), (f"{PROCESSORS}/GPU_1", 700)]
TREES = {
    "numeric order": (small_tree(["GPU_10", "GPU_2", "GPU_1"]), [("GPU_1", 700), ("GPU_2", 700), ("GPU_10", 700)]),
    "a hole in a board": (
        small_tree(["GPU_0", "GPU_2", "GPU_3"]),
        [("GPU_0", 700), (f"{PROCESSORS}/GPU_1", None), ("GPU_2", 700), ("GPU_3", 700)],
    ),
    "a shared UUID": (edited({f"{PROCESSORS}/GPU_0": {"UUID": "GPU_1"}}), BY_PATH),
    "an unreadable GPU": (
        edited({f"{PROCESSORS}/GPU_0": status(403)}),
        [(f"{PROCESSORS}/GPU_0", None), ("GPU_1", 700)],
    ),
    "unreadable metrics": (edited({METRICS: status(200, text="[" * 100_000)}), FIRST_UNKNOWN),
    "a chassis's limit": (
        edited({f"{PROCESSORS}/GPU_0": {"EnvironmentMetrics": {"@odata.id": "/redfish/v1/Chassis/1/Power"}}}),
        FIRST_UNKNOWN,
    ),
    **{
        f"a disabled limit of {value}": (
            limit(SetPoint=value, ControlMode="Disabled", AllowableMax=650),
            [("GPU_0", 650), ("GPU_1", 700)],
        )
        for value in (300, None)
    },
    "a disabled limit with no maximum": (limit(SetPoint=300, ControlMode="Disabled"), FIRST_UNKNOWN),
    "a fraction rounds up": (limit(SetPoint=499.5), [("GPU_0", 500), ("GPU_1", 700)]),
    **{
        f"set point {value!r}": (limit(SetPoint=value), FIRST_UNKNOWN)
        for value in (0, None, -1, True, "700", float("nan"), 4294967295)
    },
}
ERRORS = {
    "pages in a circle": (edited({PROCESSORS: page("GPU_0", **{"Members@odata.nextLink": PROCESSORS})}), "never end"),
    "no GPU": (small_tree([]), "lists no GPU"),
    "not Redfish": ({}, "HTTP 404"),
    "a huge reply": (edited({METRICS: status(200, body=b" " * (5 << 20))}), "over 4 MiB"),
    "redirects in a circle": (edited({METRICS: status(302, headers={"Location": METRICS})}), "circle"),
}


@pytest.mark.parametrize(("tree", "expected"), TREES.values(), ids=TREES)
def test_odd_trees(tree, expected):
    with tree_server(tree) as (url, _):
        assert [gpu[:2] for gpu in first_read(redfish_node(url)).gpus] == expected


@pytest.mark.parametrize(("tree", "words"), ERRORS.values(), ids=ERRORS)
def test_unusable_trees(tree, words):
    with tree_server(tree) as (url, _):
        assert words in first_read(redfish_node(url)).error


def test_any_value_may_have_the_wrong_type():
    def places(body, trail=()):
        for key, value in body.items() if isinstance(body, dict) else enumerate(body) if isinstance(body, list) else ():
            yield (*trail, key)
            yield from places(value, (*trail, key))

    good, tree, outcomes = small_tree(["GPU_0"]), {}, set()
    with tree_server(tree) as (url, _), redfish() as client:
        for number, place in enumerate(places(good)):
            for wrong in (None, [[]], {"a": 1}, "http://[", 1e308):
                tree.update(copy.deepcopy(good))
                holder = tree
                for key in place[:-1]:
                    holder = holder[key]
                holder[place[-1]] = wrong
                reading = client.read(redfish_node(url, f"{number} {wrong}"))
                outcomes.add(reading.gpus[0].cap if reading.gpus else "error")
    assert outcomes == {700, None, "error"}


@pytest.mark.parametrize("suffix", ["/p/{node}", "/p/{node}/", "/p/{node}/redfish/v1/"])
@pytest.mark.parametrize("links_prefixed", [False, True])
def test_a_path_prefix(suffix, links_prefixed):
    text = json.dumps(small_tree()).replace(
        '"/redfish/v1', '"/p/a%3Fb/redfish/v1' if links_prefixed else '"/redfish/v1'
    )
    tree = {path if links_prefixed else f"/p/a%3Fb{path}": body for path, body in json.loads(text).items()}
    with tree_server(tree) as (url, _):
        assert [gpu.cap for gpu in first_read(redfish_node(url + suffix, "a?b")).gpus] == [700, 700]


FAULTS = {
    "throttled for a moment": (("throttled", 2), None),
    "a bad gateway for a moment": (("bad-gateway", 1), None),
    "asked to wait long": (("unavailable", None, 600), "busy"),
    "down": (("down",), "connection closed"),
    "garbage": (("garbage",), "not a JSON object"),
}


@pytest.mark.parametrize(("fault", "words"), FAULTS.values(), ids=FAULTS)
def test_faults(fault, words):
    with bmcs(["a"]) as fleet:
        hint = first_read(fleet.node("a")).hint
        fleet.fault("a", *fault)
        reading = first_read(fleet.node("a"), hint=hint)
    assert words in reading.error if words else [gpu.cap for gpu in reading.gpus] == [700] * 8
    assert reading.hint == hint


def test_a_hung_meter_costs_one_timeout_however_many_reads_wait():
    with bmcs(["a"]) as fleet, redfish() as client:
        meter = RedfishMeterSettings.model_validate({"url": f"{fleet.url('a')}/redfish/v1", "timeout": 0.3})
        fleet.fault("a", "hung")

        async def three():
            return await asyncio.gather(*(client.driver.read_meter(meter) for _ in range(3)))

        assert {reading.problem for reading in client.run(three())} == {"timed out: no answer within 0.3s"}
        assert len(fleet.requests) == 1


def test_a_changed_url_is_followed():
    with bmcs(["a", "b"]) as fleet, redfish() as client:
        hint = client.read(redfish_node(fleet.url("a"))).hint
        assert [gpu.id for gpu in client.read(redfish_node(fleet.url("b")), hint).gpus] == uuids(fleet, "b")


FEW_FILES = """
import asyncio, resource, sys
from tests.support.services.bmcs import Redfish, redfish_node
resource.setrlimit(resource.RLIMIT_NOFILE, (56, 56))
async def main():
    driver = Redfish()
    readings = await asyncio.gather(*(driver.read(redfish_node(url, url)) for url in sys.argv[1:]))
    await driver.close()
    print({reading.error for reading in readings})
asyncio.run(main())
"""


def test_more_bmcs_than_open_files():
    with bmcs([f"n{number}" for number in range(80)], expand=True) as fleet:
        command = [sys.executable, "-c", FEW_FILES, *fleet.simulator.urls.values()]
        done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=60)
    assert (done.stdout, done.stderr) == ("{None}\n", "")


METERS = {
    "a reading": ({"Reading": 41.5, "Status": {"State": "Enabled", "Health": "Critical"}}, "/Reading", 41.5),
    "zero": ({"Reading": 0}, "/Reading", 0),
    "kilowatts": ({"Reading": 2, "ReadingUnits": "kW"}, "/Reading", 2000),
    "a deep pointer": ({"a/b": [{"w": 7}]}, "/a~1b/0/w", 7),
    "amperes": ({"Reading": 2, "ReadingUnits": "A"}, "/Reading", None),
    "missing": ({}, "/Reading", None),
    "a pointer into a number": ({"Reading": 1}, "/Reading/x", None),
    "disabled": ({"Power": {"Reading": 1}, "Status": {"State": "Disabled"}}, "/Power/Reading", None),
    "stale": ({"Reading": 1, "ReadingTime": "2020-01-01T00:00:00Z"}, "/Reading", None),
    **{repr(value): ({"Reading": value}, "/Reading", None) for value in (None, "5", True, -1, float("nan"), 1e300)},
}


@pytest.mark.parametrize(("body", "pointer", "watts"), METERS.values(), ids=METERS)
def test_meters(body, pointer, watts):
    with tree_server({"/power?phase=all": body}) as (url, _), redfish() as client:
        reading = client.meter({"url": f"{url}/power?phase=all", "pointer": pointer})
    assert (reading.watts, bool(reading.problem)) == (watts, watts is None)


BODY = b'{"Reading": 5}'
FRAMINGS = {
    "chunks": (b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\ne\r\n%s\r\n0\r\n\r\n" % BODY, 5),
    "until the connection closes": (b"HTTP/1.0 200 OK\r\n\r\n" + BODY, 5),
    "an interim reply": (b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 14\r\n\r\n" + BODY, 5),
    "cut short": (b"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n" + BODY, None),
    "not HTTP": (b"SSH-2.0-dropbear\r\n", None),
    "nothing": (b"", None),
}


@pytest.mark.parametrize(("raw", "watts"), FRAMINGS.values(), ids=FRAMINGS)
def test_a_service_that_closes_each_connection(raw, watts):
    async def answer(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(raw)
        writer.close()

    with redfish() as client:
        server = client.run(asyncio.start_server(answer, "127.0.0.1", 0))
        meter = {"url": f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/power"}
        assert [client.meter(meter).watts for _ in range(3)] == [watts] * 3
        server.close()


def test_a_late_reply_is_not_taken_for_the_next():
    with bmcs(["a"]) as fleet, redfish() as client:
        node = fleet.node("a", timeout=0.3)
        hint = first_read(fleet.node("a")).hint
        fleet.set_caps("a", [*[700] * 7, 300])
        fleet.fault("a", "slow", 1, 0.35)
        assert "timed out" in client.read(node, hint).error
        assert [gpu.cap for gpu in client.read(node, hint).gpus] == fleet.caps("a")
