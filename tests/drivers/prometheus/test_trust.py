"""TLS and passwords against a real Prometheus, and tokens against a stand-in for its proxy."""

import pytest
from aiohttp import web

from reconciler.model.observed import MeterReading
from tests.support.services.bmcs import tree_server
from tests.support.services.certificates import certificate
from tests.support.services.prometheus import PASSWORD, USERNAME, dcgm

TOKEN = "RECONCILER_PROM_BEARER_TOKEN"


@pytest.fixture(autouse=True)
def credentials(monkeypatch):
    monkeypatch.setenv("RECONCILER_PROM_USERNAME", USERNAME)
    monkeypatch.setenv("RECONCILER_PROM_PASSWORD", PASSWORD)


def test_a_trusted_certificate_and_the_right_password(secured, driver):
    secured.publish({dcgm("n1", 0): 450})
    for trust in ({"caFile": str(secured.ca_file)}, {"fingerprint": secured.fingerprint}, {"insecure": True}):
        source = secured.source(credentials="prom", **trust)
        assert driver.meter(source) == MeterReading(450)
        assert [sample.watts for sample in driver.draws(source).samples] == [450]


def test_an_untrusted_certificate_even_with_a_connection_open_under_other_trust(secured, driver, tmp_path):
    other, empty = tmp_path / "other.pem", tmp_path / "empty.pem"
    wrong = certificate(other)
    empty.touch()
    secured.publish({dcgm("n1", 0): 450})
    assert driver.meter(secured.source(credentials="prom", insecure=True)).watts == 450
    for trust, words in (
        ({}, "not trusted"),
        ({"caFile": str(other), "insecure": True}, "not trusted"),
        ({"caFile": str(empty)}, "PEM"),
        ({"caFile": str(tmp_path / "none")}, "No such file"),
        ({"fingerprint": wrong, "insecure": True}, "does not match"),
    ):
        reading = driver.meter(secured.source(credentials="prom", **trust))
        assert reading.watts is None and words in reading.problem and "127.0.0.1" not in reading.problem


def test_https_to_a_plain_server(server, driver):
    assert "TLS handshake failed" in driver.meter(server.source(url=f"https://{server.address}")).problem


LOGINS = {
    "none": (None, {}, "Prometheus answered 401: set `credentials`"),
    "a wrong password": ("prom", {"RECONCILER_PROM_PASSWORD": "s3cret"}, "401: credentials prom were rejected"),
    "unset": ("mimir", {}, "RECONCILER_MIMIR_PASSWORD, or RECONCILER_MIMIR_BEARER_TOKEN"),
    "for other hosts": ("prom", {"RECONCILER_PROM_HOSTS": "*.example"}, "does not match RECONCILER_PROM_HOSTS"),
    "a token for other hosts": ("prom", {TOKEN: "s3cret", "RECONCILER_PROM_HOSTS": ""}, "were not sent"),
    "a token of two lines": ("prom", {TOKEN: "s3cret\nX-More: 1"}, f"{TOKEN} must be the token alone"),
}


@pytest.mark.parametrize(("name", "variables", "words"), LOGINS.values(), ids=LOGINS)
def test_a_failed_login_says_why_and_shows_no_secret(secured, driver, monkeypatch, name, variables, words):
    for variable, value in variables.items():
        monkeypatch.setenv(variable, value)
    watts, problem, *_ = driver.meter(secured.source(credentials=name, caFile=str(secured.ca_file)))
    assert watts is None and words in problem
    assert "s3cret" not in problem and PASSWORD not in problem


def test_a_token_comes_before_a_password_is_read_afresh_and_is_never_repeated(driver, monkeypatch, tmp_path):
    def refuse(request):
        return web.json_response({"status": "error", "error": request.headers["Authorization"]}, status=403)

    monkeypatch.setenv(f"{TOKEN}_FILE", str(tmp_path / "token"))
    with tree_server({"/mimir/api/v1/query": refuse}) as (url, seen):
        for token in ("first", "second"):
            (tmp_path / "token").write_text(f"{token}\n")
            reading = driver.meter({"type": "prometheus", "url": f"{url}/mimir/", "query": "w", "credentials": "prom"})
            assert reading == MeterReading(None, "Prometheus answered 403: credentials prom were rejected")
    assert [request.headers["Authorization"] for request in seen] == ["Bearer first", "Bearer second"]


def test_nothing_goes_to_a_redirect_or_a_proxy(driver, monkeypatch):
    def redirect(request):
        return web.Response(status=307, headers={"Location": other + request.path})

    with tree_server({}) as (other, seen), tree_server({"/api/v1/query": redirect}) as (url, _):
        monkeypatch.setenv("http_proxy", other)
        monkeypatch.setenv("no_proxy", "")
        reading = driver.meter({"type": "prometheus", "url": url, "query": "w", "credentials": "prom"})
    assert reading.watts is None and "a redirect, which is never followed" in reading.problem
    assert seen == []


def test_plain_http_is_refused_beyond_loopback_before_anything_is_sent(server, driver):
    # Only `localhost` and addresses count as loopback, though this short form reaches it too.
    source = server.source("exporter_version", url=server.url.replace("127.0.0.1", "127.1"), credentials="prom")
    assert "plain http works only for loopback" in driver.meter(source).problem
