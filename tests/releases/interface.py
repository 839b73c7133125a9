"""Find the routes and metrics that a release offers, by running its `watch` on the recorded config."""

import json
import re
import subprocess
from contextlib import closing, contextmanager
from http.client import HTTPConnection

from tests.support.services.postgres import free_port
from tests.support.sites.watched_hall import until


def listener(release, config, state, routes):
    """Those of `routes` that answer, with the keys of any JSON, and each metric with its type and labels."""
    with _watching(release, config, state) as get:
        until(lambda: get("/status")[0] == 200 and "reconciler_last_pass_timestamp_seconds" in get("/metrics")[1])
        replies = {route: get(route) for route in routes}
    pages = {route: text for route, (status, text) in replies.items() if status == 200}
    keys = {f"{route} {key}" for route, text in pages.items() if text.startswith("{") for key in json.loads(text)}
    metrics = set(re.findall(r"^# TYPE (.*)", pages["/metrics"], re.M))
    for name, labels in re.findall(r"^(\w+)\{(.*)\}", pages["/metrics"], re.M):
        metrics.update(f"{name} label {label}" for label in re.findall(r'(\w+)="', labels))
    return {"routes": sorted({*pages, *keys}), "metrics": sorted(metrics)}


@contextmanager
def _watching(release, config, state):
    port = free_port()

    def get(route):
        assert process.poll() is None
        try:
            with closing(HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
                connection.request("GET", route)
                reply = connection.getresponse()
                return reply.status, reply.read().decode()
        except ConnectionRefusedError:
            return None, ""

    command = [*release.command, "watch", str(config), "--state", str(state), "--listen", str(port)]
    with subprocess.Popen(command, env=release.env, stdin=subprocess.DEVNULL) as process:
        try:
            yield get
        finally:
            process.kill()
