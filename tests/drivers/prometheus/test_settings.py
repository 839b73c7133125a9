"""What `validate` accepts and refuses in the Prometheus settings, and what a rehearsal does with them."""

import pytest

from reconciler.config.load import load_folder
from reconciler.simulation.bmc.config_copy import write_config
from tests.support.planning.configs import doc, load, refused

USUAL = {"type": "prometheus", "url": "https://prom.example", "query": "pdu_watts"}


def lines(fields, indent):
    return "".join(f"{' ' * indent}{key}: {value}\n" for key, value in (USUAL | fields).items() if value is not None)


def metered(**fields):
    """With a target that needs the meter, so that losing the meter to an error would show as a second error."""
    element = doc("Topology/more", f"elements:\n  - name: pdu\n    limit: 9kW\n    meter:\n{lines(fields, 6)}")
    return element + doc("LoadTarget/cut", "element: pdu\nlimit: 5kW\nbasis: measured")


def telemetry(**fields):
    return doc("Site/site", f"telemetry:\n{lines(fields, 2)}")


def quoted(text):
    return "'" + text.replace("'", "''") + "'"


SELECTORS = ["w", "rack:watts:sum", "w{}", 'w{a="1",b!~"x|y",}', '{__name__="w"}', '{"gpu.power", "a.b"="c"}', "info"]
NOT_SELECTORS = [
    "sum(w)",
    "sum by (rack) (w)",
    "w * 10",
    "w[1m]",
    "w offset 1h",
    "w @ 100",
    'w{a="1"} or v{a="1"}',
    "w) or (v",
    "w # why",
    'w{a="1\\"}',
    "w{a=1}",
    "w{a}",
    "{}",
    "400",
    "NaN",
    "wätts",
    " ",
    "w{" + 'a="b",' * 5000,
]


@pytest.mark.parametrize("selector", SELECTORS)
def test_a_bare_selector_is_kept_as_written(tmp_path, selector):
    site = load(tmp_path, metered(query=quoted(selector)) + telemetry(query=quoted(selector)))
    assert site.elements["pdu"].meter.query == site.settings.telemetry.query == selector


@pytest.mark.parametrize("query", NOT_SELECTORS, ids=lambda query: query[:30])
def test_any_other_query_is_refused_with_the_reason(tmp_path, query):
    (error,) = refused(load, tmp_path, metered(query=quoted(query)))
    assert "meter.query is" in error.message and "hide a sample's age and a missing series" in error.message


WRONG = {
    "no query": ({"query": None}, "query is required"),
    "no url": ({"url": None}, "url is required"),
    "a selector that YAML takes for a mapping": ({"query": '{job="pdu"}'}, "put it in single quotes"),
    "plain http": ({"url": "http://prom.example"}, "plain http works only for loopback"),
    "plain http with a CA": ({"url": "http://localhost", "caFile": "ca.pem"}, "no certificate to check"),
    "a password in the URL": ({"url": "https://ops:s3cret@prom.example"}, "no user or password"),
    "the API's path": ({"url": "https://prom.example/api/v1/query"}, "without /api/v1"),
    "a query in the URL": ({"url": "https://prom.example/?token=s3cret"}, "without /api/v1 or a query"),
    "a token": ({"bearerToken": "s3cret"}, "no secret belongs in YAML"),
    "no scale": ({"scale": 0}, "expected a number above 0"),
    "no age": ({"maxAge": 0}, "above zero"),
}


@pytest.mark.parametrize("document", [metered, telemetry])
@pytest.mark.parametrize(("fields", "words"), WRONG.values(), ids=WRONG)
def test_one_mistake_is_one_error_and_shows_no_secret(tmp_path, document, fields, words):
    (error,) = refused(load, tmp_path, document(**fields))
    assert words in error.message and "s3cret" not in error.message


def test_a_meter_without_its_type_is_told_so(tmp_path):
    (error,) = refused(load, tmp_path, metered(type=None))
    assert "it needs `type: prometheus`" in error.message


def test_a_label_cannot_change_the_query(tmp_path):
    (error,) = refused(load, tmp_path, telemetry(hostLabel=quoted("a) (v) or max by (b")))
    assert "expected a label's name" in error.message


def test_a_rehearsal_reaches_no_prometheus(tmp_path):
    site = load(tmp_path / "site", metered(credentials="prom", scale=10) + telemetry())
    write_config(tmp_path / "copy", site, {}, {"pdu": "http://127.0.0.1:1/power"}, None)
    copy = load_folder(tmp_path / "copy")
    assert (copy.elements["pdu"].meter.type, copy.settings.telemetry) == ("redfish", None)
    assert "prom" not in (tmp_path / "copy/rehearsal.yaml").read_text()
