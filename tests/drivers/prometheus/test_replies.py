"""Replies that a healthy Prometheus cannot be made to give, from a stand-in for a proxy or a compatible server."""

import asyncio
import json
import socket
from contextlib import contextmanager

import pytest
from aiohttp import web

from reconciler.drivers.prometheus.client import MAX_REPLY_BYTES
from reconciler.drivers.prometheus.reply import SERIES_PER_TURN
from reconciler.drivers.prometheus.settings import PrometheusTelemetrySettings
from reconciler.model.observed import MeterReading, TelemetryReading
from tests.support.services.bmcs import tree_server


def row(gpu=0, value="400", **labels):
    return {"metric": {"hostname": "n1", "gpu": str(gpu), "reconciler_sample_age": "1"} | labels, "value": [1, value]}


def success(*rows, kind="vector", **more):
    return {"status": "success", "data": {"resultType": kind, "result": list(rows)}, **more}


def saying(body, status=200):
    content = body if isinstance(body, bytes) else json.dumps(body).encode()
    return lambda _: web.Response(body=content, status=status)


@contextmanager
def serving(answer):
    with tree_server({"/api/v1/query": answer}) as (url, _):
        yield {"type": "prometheus", "url": url, "query": "w"}


def hang_up(request):
    request.transport.abort()
    return web.Response()


def not_http(request):
    request.transport.write(b"SSH-2.0-OpenSSH\r\n\r\n")
    return web.Response()


def cut_short(request):
    request.transport.write(b"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n{")
    request.transport.close()
    return web.Response()


NOT_JSON = "not the JSON that Prometheus gives"
UNUSABLE = {
    "a warning": (saying(success(row(), warnings=["store 2 is down"])), "warning: store 2 is down"),
    "a warning that comes first": (saying({"warnings": ["no store"]} | success(row())), "warning: no store"),
    "marked as partial": (saying(success(row(), isPartial=True)), "its answer is partial"),
    "an error": (saying({"status": "error", "error": "query timed out"}, 503), "answered 503: query timed out"),
    "an error with 200": (saying({"status": "error", "error": "a\nb"}), r'an error: "a\nb"'),
    "an error with data": (saying(success(row(), status="error", error="full")), "an error: full"),
    "a gateway's page": (saying(b"<html>Bad gateway</html>", 502), "answered 502"),
    "a login page": (saying(b"<html>Sign in</html>"), NOT_JSON),
    "nothing": (saying(b""), NOT_JSON),
    "not text": (saying(b"\x1f\x8b\xff\xfe"), NOT_JSON),
    "other JSON": (saying([{"result": []}]), NOT_JSON),
    "half of the JSON": (saying(json.dumps(success(row())).encode()[:-3]), NOT_JSON),
    "JSON without end": (saying(b'{"result":[' + b"[" * 100_000), NOT_JSON),
    "a scalar": (saying(success(1, "400", kind="scalar")), NOT_JSON),
    "a histogram": (saying(success({"metric": {}, "histogram": [1, {}]})), NOT_JSON),
    "a word for a value": (saying(success(row(value="lots"))), NOT_JSON),
    "a list for a label": (saying(success(row(UUID=[]))), NOT_JSON),
    "too much": (lambda _: web.Response(body=bytes(MAX_REPLY_BYTES + 1)), "over 64 MiB"),
    "a dropped connection": (hang_up, "the connection closed"),
    "half of the body": (cut_short, "the connection closed"),
    "another protocol": (not_http, "not HTTP"),
}


@pytest.mark.parametrize(("answer", "words"), UNUSABLE.values(), ids=UNUSABLE)
def test_an_unusable_reply_gives_a_reason_and_no_watts(driver, answer, words):
    with serving(answer) as source:
        reading = driver.meter(source)
        assert reading.watts is None and words in reading.problem
        assert driver.draws(source) == TelemetryReading(problem=reading.problem)


def test_a_sample_without_an_age_is_not_taken_for_fresh(driver):
    with serving(saying(success({"metric": {}, "value": [1, "400"]}))) as source:
        assert "older than maxAge" in driver.meter(source).problem


def test_white_space_notes_and_awkward_labels_are_read(driver):
    reply = success(row(0, note='"result":[]}'), row(1), infos=["a note"], warnings=[])
    with serving(saying(json.dumps(reply, indent=2, sort_keys=True).encode())) as source:
        assert driver.meter(source) == MeterReading(800)


def test_a_connection_that_was_dropped_is_opened_again(driver):
    answers = [hang_up]
    with serving(lambda request: (answers.pop() if answers else saying(success(row())))(request)) as source:
        assert driver.meter(source) == MeterReading(400)


def test_a_server_that_is_down_or_silent(driver):
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        source = {"type": "prometheus", "url": f"http://127.0.0.1:{port.getsockname()[1]}", "query": "w"}
        assert driver.meter(source) == MeterReading(None, "cannot connect: connection refused")
        port.listen()
        assert driver.draws(source | {"timeout": "50ms"}).problem == "timed out: no answer within 0.05s"


def test_other_tasks_get_turns_while_a_large_reply_is_parsed(driver, monkeypatch):
    parsed, seen_at = [], set()
    decode = json.JSONDecoder.raw_decode
    monkeypatch.setattr(
        json.JSONDecoder, "raw_decode", lambda *given, **more: parsed.append(1) or decode(*given, **more)
    )

    async def beside_another_task(source):
        read = asyncio.create_task(driver.driver.read_draws(PrometheusTelemetrySettings.model_validate(source)))
        while not read.done():
            seen_at.add(len(parsed))
            await asyncio.sleep(0)
        return read.result()

    with serving(saying(success(*map(row, range(2000))))) as source:
        assert len(driver.run(beside_another_task(source)).samples) == 2000
    assert seen_at >= set(range(0, 2000, SERIES_PER_TURN))
