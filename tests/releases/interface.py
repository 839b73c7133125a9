"""Find the JSON keys, routes and metrics that a release offers, by running it on the recorded config."""

import json
import re
import subprocess
from contextlib import closing, contextmanager
from http.client import HTTPConnection

from tests.support.services.postgres import free_port
from tests.support.watching import until

# Their keys are names from the config, and not part of the format.
_BY_NAME = {"caps", "cpuCaps", "draw", "groups", "results", "gpus", "gained", "lost"}


def json_keys(release, config, state):
    """Such as `plan budgets.limit`. This applies the config to `state`, and leaves a hold and a pause there."""
    at = [config, "--state", state]
    printed = [
        ("validate", release.json("validate", config)),
        ("plan", release.json("plan", *at)),
        ("apply", release.json("apply", *at, "--yes")),
    ]
    release.json("pause", *at, "--reason", "maintenance")
    printed.append(("limit", release.json("limit", "rack-a", "5500", *at, "--for", "1h", "--reason", "grid event")))
    printed += [(verb, release.json(verb, *at)) for verb in ("plan", "status", "history")]
    printed.append(("apply", release.json("apply", *at, "--yes")))
    printed.append(("validate", json.loads(release.run("validate", config / "absent", "--output", "json").stdout)))
    return sorted({f"{verb} {path}" for verb, value in printed for path in _paths(value)})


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


def _paths(value, above=""):
    if isinstance(value, list):
        for item in value:
            yield from _paths(item, above)
    elif isinstance(value, dict):
        named = above.rstrip(".").rpartition(".")[2] in _BY_NAME
        for key, item in value.items():
            path = above + ("*" if named else key)
            yield path
            yield from _paths(item, f"{path}.")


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
