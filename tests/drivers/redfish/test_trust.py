import asyncio
import ssl

import pytest
from aiohttp import web

from reconciler.drivers.redfish.http import login
from reconciler.drivers.redfish.http.address import service_address
from reconciler.drivers.redfish.http.failure import Failure
from reconciler.simulation.bmc.options import BmcAccount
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
from tests.support.services.certificates import certificate

SCHEMES = [("basic", "session"), ("basic",), ("session",)]


@pytest.fixture(autouse=True)
def credentials(monkeypatch):
    monkeypatch.setenv("RECONCILER_BMC_USERNAME", "ops")
    monkeypatch.setenv("RECONCILER_BMC_PASSWORD", "sécret")


@pytest.mark.parametrize("schemes", SCHEMES, ids=str)
@pytest.mark.parametrize("mishap", [("unauthorized", 1), ("reboot",)], ids=str)
def test_logging_in_recovering_and_leaving(schemes, mishap):
    with bmcs(["a"], login=BmcAccount("ops", "sécret", schemes), expand=True) as fleet:
        node = fleet.node("a", credentials="bmc")
        hint = first_read(node).hint
        with redfish() as client:
            fleet.fault("a", *mishap)
            reading = client.read(node, hint)
            fleet.fault("a", *mishap)
            assert {result.outcome for result in client.write(node, capping(reading, 500))} == {"confirmed"}
        assert (fleet.sessions(), fleet.simulator.bmcs["a"].accounts.failures) == (0, 0)
        assert "cret" not in hint


@pytest.mark.parametrize("schemes", SCHEMES, ids=str)
def test_a_wrong_password_costs_two_attempts_at_most_until_it_has_cooled_off(schemes, monkeypatch):
    with bmcs(["a"], login=BmcAccount("ops", "sécret", schemes), expand=True) as fleet, redfish() as client:
        node, accounts = fleet.node("a", credentials="bmc"), fleet.simulator.bmcs["a"].accounts
        reading = first_read(node)
        accounts.login = BmcAccount("ops", "changed", schemes)
        for _ in range(3):
            assert "credentials bmc were rejected" in client.read(node, reading.hint).error
            assert {result.outcome for result in client.write(node, capping(reading, 500))} == {"refused"}
        assert accounts.failures == 2
        accounts.login = BmcAccount("ops", "sécret", schemes)
        assert client.read(node).error
        monkeypatch.setattr(login, "_COOL_OFF", 0)
        assert client.read(node).error is None


def test_a_session_that_opens_during_cancellation_is_closed():
    with bmcs(["a"], login=BmcAccount("ops", "sécret", ("session",)), latency=0.05) as fleet:
        with redfish() as client:

            async def interrupt():
                reading = asyncio.create_task(client.driver.read(fleet.node("a", credentials="bmc")))
                while not any(request.method == "POST" for request in list(fleet.requests)):  # noqa: ASYNC110
                    await asyncio.sleep(0.005)
                reading.cancel()

            client.run(interrupt())
        assert (fleet.sessions(), fleet.requests[-1].method) == (0, "DELETE")


def test_credentials_that_are_missing_or_for_other_hosts(monkeypatch):
    with bmcs(["a"], login=BmcAccount("ops", "sécret")) as fleet:
        assert (
            "RECONCILER_PDU_USERNAME and RECONCILER_PDU_PASSWORD"
            in first_read(fleet.node("a", credentials="pdu")).error
        )
        monkeypatch.setenv("RECONCILER_BMC_HOSTS", "*-bmc")
        assert "RECONCILER_BMC_HOSTS" in first_read(fleet.node("a", credentials="bmc")).error
        assert not fleet.requests
        assert "set `credentials`" in first_read(fleet.node("a")).error


def redirect(code):
    return lambda other: lambda _: web.Response(status=code, headers={"Location": f"{other}/redfish/v1"})


ELSEWHERE = {
    "a redirect": ("/redfish/v1/Systems", redirect(302)),
    "a redirect that keeps the method": (f"{PROCESSORS}/GPU_0/Metrics", redirect(307)),
    "a member": (PROCESSORS, lambda other: {"Members": [{"@odata.id": f"{other}{PROCESSORS}/GPU_0"}]}),
    "a link with no scheme": ("/redfish/v1", lambda other: {"Systems": {"@odata.id": other.removeprefix("http:")}}),
    "a next page": (PROCESSORS, lambda other: {"Members": [], "Members@odata.nextLink": other + PROCESSORS}),
}


@pytest.mark.parametrize(("path", "body"), ELSEWHERE.values(), ids=ELSEWHERE)
def test_nothing_goes_to_another_origin_or_a_proxy(path, body, monkeypatch):
    with tree_server(small_tree()) as (other, seen), tree_server(small_tree() | {path: body(other)}) as (url, _):
        monkeypatch.setenv("http_proxy", other)
        monkeypatch.setenv("no_proxy", "")
        assert first_read(redfish_node(url, credentials="bmc")).error
    assert seen == []


ADDRESSES = {
    "a label": ("https://{node}-bmc", "n1", "https://n1-bmc"),
    "a whole host": ("https://{node}:8443", "n1.dc.example", "https://n1.dc.example:8443"),
    "under a domain": ("https://{node}.dc.example", "n1.a", "https://n1.a.dc.example"),
    "loopback": ("http://[::1]:81", "n1", "http://[::1]:81"),
    "a slash": ("https://{node}-bmc", "other.example/", None),
    "an at sign": ("https://bmc-{node}", "@other", None),
    "another domain": ("https://bmc-{node}", "1.other.example", None),
    "plain http": ("http://{node}-bmc", "n1", None),
    "nearly loopback": ("http://127.0.0.1.example", "n1", None),
    "a password": ("https://ops:pw@bmc", "n1", None),
    "no scheme": ("{node}-bmc", "n1", None),
    "a bad port": ("https://bmc:{node}", "n1", None),
}


@pytest.mark.parametrize(("url", "name", "origin"), ADDRESSES.values(), ids=ADDRESSES)
def test_addresses(url, name, origin):
    if origin:
        assert service_address(redfish_node(url).driver, name).origin == origin
    else:
        with pytest.raises(Failure):
            service_address(redfish_node(url).driver, name)


def test_insecure_allows_plain_http():
    assert service_address(redfish_node("http://{node}", insecure=True).driver, "n1").origin == "http://n1"


def test_tls(tmp_path):
    own, other, empty = tmp_path / "own.pem", tmp_path / "other.pem", tmp_path / "empty.pem"
    right, wrong = certificate(own), certificate(other)
    empty.touch()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(own)
    with bmcs(["a"], tls=context, expand=True) as fleet:
        for fields, words in (
            ({}, "not trusted"),
            ({"caFile": str(other)}, "not trusted"),
            ({"caFile": str(other), "insecure": True}, "not trusted"),
            ({"caFile": str(empty)}, "PEM"),
            ({"caFile": str(tmp_path / "none")}, "No such file"),
            ({"fingerprint": wrong, "insecure": True}, "does not match"),
        ):
            assert words in first_read(fleet.node("a", credentials="bmc", **fields)).error
        assert not fleet.requests
        for fields in ({"caFile": str(own)}, {"fingerprint": f"SHA256:{right.upper()}"}, {"insecure": True}):
            assert first_read(fleet.node("a", **fields)).gpus[0].cap == 700
