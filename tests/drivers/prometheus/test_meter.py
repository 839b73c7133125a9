"""The meter, against a real Prometheus."""

import asyncio
import threading

import aiohttp
import pytest
from aiohttp import web

from reconciler.drivers.conformance import FakeMeter, MeterConformance
from reconciler.drivers.prometheus import targets
from reconciler.model.observed import MeterReading
from reconciler.simulation.bmc.port import Port
from tests.support.command import BASE, run, write_config
from tests.support.planning.power_sites import element, group, node, topology
from tests.support.services.bmcs import background_loop, bmcs
from tests.support.services.prometheus import aged, dcgm, prometheus_driver, series
from tests.support.sites.watched_hall import PAIR, watching


def test_series_are_added_up_and_scaled(server, driver):
    server.publish({'apc{rack="a",pdu="1"}': 1250, 'apc{rack="b",pdu="1"}': 999})
    server.publish({'apc{rack="a",pdu="2"}': 1100.5, 'apc{rack="a",pdu="3"}': 0}, exporter=1)
    assert driver.meter(server.source('apc{rack="a"}', scale=10, series=3)) == MeterReading(23_505)


UNKNOWN = {
    "no series": ([], {}, "no series matches `query`"),
    "too few": ([100, 200], {"series": 3}, "only 2 of its 3 series are there"),
    "NaN": ([100, "NaN"], {}, "a sample is NaN or infinite"),
    "infinity": ([100, "+Inf"], {}, "a sample is NaN or infinite"),
    "minus infinity": ([100, "-Inf"], {}, "a sample is NaN or infinite"),
    "too large once scaled": ([1e308], {"scale": 10}, "a sample is NaN or infinite"),
    "too large a sum": ([1e308, 1e308], {}, "its series add up to inf W, which cannot be true"),
    "a PDU's unavailable": ([100, -1], {}, "a sample is negative, which stands for unavailable"),
    "nothing but zeros": ([0, 0], {}, "its series add up to 0 W, which cannot be true"),
}


@pytest.mark.parametrize("case", UNKNOWN)
def test_unknown(server, driver, case):
    values, fields, problem = UNKNOWN[case]
    server.publish({series("pdu", case=case, inlet=inlet): value for inlet, value in enumerate(values)})
    assert driver.meter(server.source(series("pdu", case=case), **fields)) == MeterReading(None, problem)


def test_one_old_sample_is_unknown_though_the_reply_is_dated_now(server, driver):
    server.publish({'old{inlet="1"}': 100, 'old{inlet="2"}': aged(200, 45)})
    assert len({found["value"][0] for found in server.query("old")}) == 1
    assert driver.meter(server.source("old")) == MeterReading(None, "a sample is older than maxAge (30s)")
    assert driver.meter(server.source("old", maxAge="4m")) == MeterReading(300)


@pytest.mark.parametrize("dated", [False, True], ids=["its series vanish", "its series keep their own times"])
def test_a_failed_scrape_is_unknown_though_enough_series_remain(server, driver, dated):
    name = series("feed", dated=dated)
    server.publish({name: 100})
    server.publish({name: aged(200, 1) if dated else 200}, exporter=1)
    server.fail_scrapes(exporter=1)
    failed = f"the last scrape of {server.exporters[1].instance} failed"
    assert driver.meter(server.source(name)) == MeterReading(None, failed)
    server.publish({name: 300}, exporter=1)
    assert driver.meter(server.source(name)) == MeterReading(400)


def test_a_target_that_stays_down_is_remembered_and_spoils_no_other_meter(server, driver, monkeypatch):
    server.publish({"busway": 100, "apart": 50})
    server.publish({"busway": 200}, exporter=1)
    server.fail_scrapes(exporter=1)
    assert driver.meter(server.source("busway")).watts is None
    assert driver.meter(server.source("apart")) == MeterReading(50)

    monkeypatch.setattr(targets, "_RECENTLY", "1ms")
    assert "failed" in driver.meter(server.source("busway")).problem
    with prometheus_driver() as started_later:
        assert started_later.meter(server.source("busway", series=2)).problem == "only 1 of its 2 series are there"


def test_a_gpu_counts_once_however_many_series_repeat_it(server, driver):
    instances = {dcgm("n1", 0, GPU_I_ID=number): watts for number, watts in enumerate([300, 302, 301])}
    server.publish(instances | {dcgm("n1", 1, pod="a"): 500, dcgm("n1", 1, pod="b"): 500, dcgm("n2", 0): 90})
    assert driver.meter(server.source(series=3)) == MeterReading(892)
    assert driver.meter(server.source(series=4)).problem == "only 3 of its 4 series are there"


def test_outlets_that_share_a_uuid_are_not_one_gpu(server, driver):
    server.publish({series("outlet", UUID="pdu-1", hostname="pdu-1", number=number): 100 for number in range(3)})
    assert driver.meter(server.source("outlet")) == MeterReading(300)


SELECTORS = [
    r'text{note="a\") or vector(9) # {\\ &query=1+%41"}',
    r"""text { note =~ 'a"\\) or.*' , }""",
    r'{__name__="text",note=`a") or vector(9) # {\ &query=1+%41`}',
    'text{\n  note!="",\n  note!~"é"\n}\n',
]


@pytest.mark.parametrize("selector", SELECTORS)
def test_text_in_a_selector_stays_text(server, driver, selector):
    server.publish({series("text", note='a") or vector(9) # {\\ &query=1+%41'): 123, "text": 1000})
    assert driver.meter(server.source(selector)) == MeterReading(123)


def test_an_error_from_prometheus_is_quoted(server, driver):
    reading = driver.meter(server.source('pdu{rack=~"("}'))
    assert reading.watts is None
    assert reading.problem.startswith("Prometheus answered 400: ") and "error parsing regexp" in reading.problem


def test_a_wrong_path_says_to_check_the_url(server, driver):
    reading = driver.meter(server.source("pdu", url=f"{server.url}/elsewhere"))
    assert reading == MeterReading(None, "Prometheus answered 404; check `url`")


class PrometheusBehindAProxy(FakeMeter):
    def __init__(self, server):
        self.server = server
        self.port, self.down, self.answering = None, False, threading.Event()
        self.answering.set()

    async def listen(self):
        self.port = Port(self.forward)
        await self.port.listen("127.0.0.1", 0)

    async def forward(self, request):
        form = await request.post()
        await asyncio.to_thread(self.answering.wait)
        if self.down:
            request.transport.abort()
        async with aiohttp.request("POST", self.server.url + request.path, data=form) as reply:
            return web.Response(status=reply.status, body=await reply.read())

    def settings(self, timeout):
        return self.server.source("conformance", url=self.port.url, timeout=timeout)

    def set_watts(self, watts):
        self.server.publish({"conformance": watts})

    def lose_reading(self):
        self.server.fail_scrapes()

    def make_unreachable(self):
        self.down = True

    def hang(self):
        self.answering.clear()

    def heal(self):
        self.down = self.server.exporters[0].failing = False
        self.answering.set()

    def open_connections(self):
        return self.port.open_connections


class TestConformance(MeterConformance):
    @pytest.fixture
    def fake_meter(self, server):
        meter = PrometheusBehindAProxy(server)
        with background_loop() as call:
            call(meter.listen())
            yield meter
            call(meter.port.close())


def test_watch_cuts_for_a_meter_over_its_limit_and_holds_while_it_is_unknown(server, tmp_path):
    def caps_reach(n2):
        watcher.until(lambda: fleet.caps() == {"n1": [700, 700], "n2": [n2, n2]})

    server.publish({"rack_kw": 1.5})
    server.publish({"rack_kw": 1.25}, exporter=1)
    with bmcs(["n1", "n2"], PAIR) as fleet:
        rack = element("rack", 3000, meter=server.source("rack_kw", scale=1000))
        nodes = [node(name, "rack", driver=fleet.driver(name)) for name in ("n1", "n2")]
        specs = BASE | {"DeviceModel/pair": PAIR, "Site/site": {"settle": 0, "excursionHold": "0.3s"}}
        specs |= topology([rack], nodes, policyBundle="none") | group("gold", "n1") | group("bronze", "n2", priority=9)
        place = [write_config(tmp_path / "config", specs), "--state", tmp_path / "state"]
        assert run("apply", *place, "--yes", "--adopt").returncode == 0
        with watching([*place, "--interval", "0.2s"], tmp_path / "watch.log", {}) as watcher:
            server.publish({"rack_kw": 1.935})
            caps_reach(600)

            server.fail_scrapes(exporter=1)
            watcher.until(lambda: "meter-unknown" in watcher.shows())
            watcher.passes(5)
            assert fleet.caps("n2") == [600, 600]

            server.publish({"rack_kw": 1}, exporter=0)
            server.publish({"rack_kw": 1}, exporter=1)
            caps_reach(700)
