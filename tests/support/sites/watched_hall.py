"""A small hall of simulated BMCs with its config in git, and the real `watch` following it."""

import json
import signal
import subprocess
import time
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime, timedelta
from http.client import HTTPConnection
from urllib.parse import urlsplit

from tests.support.command import BASE, COMMAND, environment
from tests.support.forks.run import forked
from tests.support.services.bmcs import bmcs
from tests.support.services.repos import Repo

NODES = ["n1", "n2", "n3"]
PAIR = {"flavor": "h100", "gpus": {"count": 2, "min": 200, "max": 700}, "overhead": 100}
RACK = 3500
NEVER = "1h"
"""An interval that leaves a watcher only its other reasons to wake."""

URGENT = {"ResourceGroup/urgent": {"members": "n3", "policyBundle": "flex"}}
BROKEN = {"ResourceGroup/batch": {"members": "n1", "priorty": 1}}


def caps(*watts):
    return {node: [cap] * 2 for node, cap in zip(NODES, watts, strict=True)}


USUAL, STOLEN, CURTAILED = caps(700, 700, 200), caps(450, 450, 700), caps(500, 500, 200)


def batch_at(watts):
    return {
        "PolicyBundle/batch": {"limits": {"gpu": {"target": watts, "floor": 400}}, "dpm": {"strategy": "proportional"}}
    }


def curtailment(limit=2700, **times):
    return {"LoadTarget/cut": {"element": "rack", "limit": limit, **{key: at.isoformat() for key, at in times.items()}}}


def soon(seconds):
    return datetime.now(UTC) + timedelta(seconds=seconds)


def until(condition, explain=lambda: "", seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, explain()
        time.sleep(0.04)
    return found


@contextmanager
def hall(folder, *, state=None, subfolder="", driver=None, env=None, key=None, **options):
    """One rack, just filled by `batch` on n1 and n2 at 700 W and by n3 idle. That is committed, pushed and adopted."""
    with bmcs(NODES, PAIR, **options) as fleet, ExitStack() as stack:
        site = Hall(folder, fleet, stack, state or folder / "state", Repo(folder, subfolder), driver or {}, env or {})
        site.first = site.commit(key=key)
        assert site.run("apply", "--yes", "--adopt").code == 0
        site.writes.clear()
        yield site


class Hall:
    def __init__(self, folder, fleet, stack, state, repo, driver, env):
        self.folder, self.fleet, self.state, self.repo, self.env = folder, fleet, state, repo, env
        self.driver, self._stack = driver, stack
        self.writes = []
        """Each stored write, with its time."""
        self.after_write = None
        self.limit = RACK
        """No raise may take the rack's load past this."""
        self._watchers = []
        fleet.on_write = self._stored

    def specs(self, *edits):
        nodes = [
            {"names": name, "model": "box", "parents": "rack", "driver": self.fleet.driver(name, **self.driver)}
            for name in NODES
        ]
        specs = BASE | batch_at(700)
        specs["DeviceModel/box"], specs["Site/site"] = PAIR, {"settle": 0}
        specs["Topology/hall"] = {"policyBundle": "none", "elements": [{"name": "rack", "limit": RACK}], "nodes": nodes}
        specs["ResourceGroup/batch"] = {"members": ["n1", "n2"], "policyBundle": "batch", "priority": 10}
        for edit in edits:
            specs |= edit
        return specs

    def commit(self, *edits, **how):
        """The usual config with these edits, and no earlier ones."""
        return self.repo.commit(self.specs(*edits), **how)

    def run(self, verb, *more, output="json", **options):
        arguments = [verb, *more, self.repo.config, "--state", self.state, "--output", output]
        return forked(arguments, self.folder, env=self.env, **options)

    def history(self):
        return self.run("history", "--limit", 1000).report["passes"]

    def watch(self, *more, interval=NEVER, remote=True, env=None, ready=True):
        inside = self.repo.config.relative_to(self.repo.work)
        source = ["--repo", self.repo.remote, "--branch", "main", inside] if remote else [self.repo.config]
        arguments = [*source, "--state", self.state, "--interval", interval, "--poll", "0.2s", *more]
        log = self.folder / f"watch{len(self._watchers)}.log"
        self._watchers.append(watcher := self._stack.enter_context(watching(arguments, log, self.env | (env or {}))))
        if ready:
            watcher.passes(1)
        return watcher

    def reaches(self, expected):
        until(lambda: self.fleet.caps() == expected, lambda: f"{self.fleet.caps()}, not {expected}\n{self.logs()}")

    def load(self):
        return sum(PAIR["overhead"] + sum(found) for found in self.fleet.caps().values())

    def logs(self):
        return "\n".join(watcher.log.read_text() for watcher in self._watchers)

    def once_written(self, action):
        """Run that when the next write is stored, before it is answered."""
        self.after_write = action

    def _stored(self, write):
        self.writes.append((datetime.now(UTC), write))
        assert write.after <= write.before or self.load() <= self.limit, f"{write} left the rack at {self.load()} W"
        action, self.after_write = self.after_write, None
        if action:
            action()


@contextmanager
def watching(arguments, log, env):
    """Unless it was killed on purpose, it must exit 0 on SIGTERM, having logged nothing but JSON."""
    command = [*COMMAND, "watch", *map(str, arguments), "--listen", "0", "--log-format", "json"]
    with log.open("w") as output:
        env = environment({"TMPDIR": str(log.parent)} | env)
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, env=env)
    watcher = Watcher(process, log)
    try:
        yield watcher
        if process.returncode is None:
            watcher.stop()
    finally:
        watcher.kill()


class Watcher:
    def __init__(self, process, log):
        self.process, self.log = process, log

    def until(self, condition):
        def alive_and_so():
            found = condition()
            assert found or self.process.poll() is None, self.log.read_text()
            return found

        return until(alive_and_so, self.log.read_text)

    def events(self, name=None):
        lines = self.log.read_text().split("\n")[:-1]
        assert all(line.startswith("{") for line in lines), "\n".join(lines)
        return [event for event in map(json.loads, lines) if name in (None, event["event"])]

    def says(self, name, times=1):
        return self.until(lambda: self.events(name)[times - 1 :])[0]

    def request(self, path, method="GET", **headers):
        connection = HTTPConnection(urlsplit(self.says("listening")["url"]).netloc, timeout=60)
        try:
            connection.request(method, path, headers=headers)
            reply = connection.getresponse()
            return reply.status, reply.read().decode()
        finally:
            connection.close()

    def status(self):
        return json.loads(self.request("/status")[1])

    def health(self):
        return json.loads(self.request("/healthz")[1])

    def shows(self):
        """The codes of the diagnostics in its status."""
        return {found["code"] for found in self.status()["diagnostics"]}

    def applied(self, commit):
        self.until(lambda: self.status()["revision"] == commit)

    def passes(self, count):
        """Wait until that many passes have been seen to end, beginning with the last so far."""
        seen = {None}
        self.until(lambda: seen.add(self._pass_number()) or len(seen) > count)

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        assert self.process.wait(60) == 0, self.log.read_text()
        assert self.events()[-1]["event"] == "stopped"

    def kill(self):
        self.process.kill()
        self.process.wait()

    def _pass_number(self):
        lines = self.request("/metrics")[1].splitlines()
        return next(float(line.split()[1]) for line in lines if line.startswith("reconciler_passes_total ")) or None
