"""The status page, in Chromium."""

import json
import os
import re
import subprocess
import threading
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from reconciler.render.html import status_page
from tests.support import needs
from tests.support.plans import fleet, plan, saying, site

FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    *(["--no-sandbox"] if os.geteuid() == 0 else []),
]
TAGS = "return [...document.querySelectorAll('*')].map(element => element.tagName)"


class Pages(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(self.server.page.encode())

    def log_message(self, *_):
        pass


class Browser:
    def __init__(self, driver, server):
        self.url, self.server = driver, server
        self.origin = f"http://127.0.0.1:{server.server_port}"
        options = {"binary": needs.program("chromium"), "args": FLAGS}
        session = self.call("/session", capabilities={"alwaysMatch": {"goog:chromeOptions": options}})
        self.url += f"/session/{session['sessionId']}"

    def call(self, path, method="POST", **body):
        request = urllib.request.Request(self.url + path, json.dumps(body).encode(), method=method)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=120) as reply:
            return json.load(reply)["value"]

    def show(self, page, width=1280, scheme="light"):
        self.server.page, self.server.requests = page, []
        screen = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
        self.call("/goog/cdp/execute", cmd="Emulation.setDeviceMetricsOverride", params=screen)
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.call("/goog/cdp/execute", cmd="Emulation.setEmulatedMedia", params={"features": features})
        self.call("/url", url=self.origin)

    def ask(self, script):
        return self.call("/execute/sync", script=script, args=[])


@pytest.fixture(scope="module")
def browser():
    command = [needs.program("chromedriver"), "--port=0"]
    with (
        ThreadingHTTPServer(("127.0.0.1", 0), Pages) as server,
        subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as driver,
    ):
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            port = next(match[1] for line in driver.stdout if (match := re.search(r"successfully on port (\d+)", line)))
            browser = Browser(f"http://127.0.0.1:{port}", server)
            yield browser
            browser.call("", "DELETE")
        finally:
            driver.terminate()
            server.shutdown()


def test_names_stay_text_and_nothing_is_fetched(browser):
    browser.show(status_page(*saying("a")))
    tags = browser.ask(TAGS)
    text = "\"'></title><script>x=1</script><img src=/a>{{ 7*7 }}"
    browser.show(status_page(*saying(text + "\u202e")))
    assert browser.ask(TAGS) == tags
    shown = browser.ask("return document.body.innerText")
    assert text + "\\u202e" in shown
    assert "\u202e" not in shown
    assert browser.ask("return document.querySelectorAll('script, link, [src], [href], [style]').length") == 0
    assert browser.server.requests == ["/"]


def test_the_policy_would_stop_markup_that_got_in(browser):
    browser.show(status_page(plan(), []).replace("<main>", "<main><img src=/a><script>document.title='ran'</script>"))
    assert browser.ask("return document.title") == "Compliant · reconciler"
    assert browser.server.requests == ["/"]


def test_a_huge_site_is_short_and_hides_no_budget_that_is_over(browser):
    over = {f"rack{n:04}" for n in (3, 777, *range(1230, 1242))}
    page = status_page(fleet(over=over), [])
    assert len(page.encode()) < 600_000
    browser.show(page)
    seen = browser.ask(
        "return [...document.querySelectorAll('#power b')].filter(b => b.checkVisibility()).map(b => b.textContent)"
    )
    assert over <= set(seen)
    assert len(seen) < 60
    assert browser.ask("return document.querySelectorAll('#power b').length") == 1302
    assert browser.ask("return document.documentElement.scrollHeight") < 4_500


@pytest.mark.parametrize(
    ("width", "scheme", "background"), [(1280, "light", "rgb(244, 245, 247)"), (390, "dark", "rgb(15, 19, 26)")]
)
def test_it_suits_the_screen(browser, width, scheme, background):
    browser.show(status_page(*saying("long" * 60)), width, scheme)
    assert browser.ask("return getComputedStyle(document.body).backgroundColor") == background
    assert browser.ask("return document.documentElement.scrollWidth") <= width


def test_only_a_served_page_refreshes():
    empty = plan(site({}, {}))
    assert 'http-equiv="refresh" content="30"' in status_page(empty, [], refresh=30)
    assert "refresh" not in status_page(empty, [])
