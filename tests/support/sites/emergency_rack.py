"""The hall of `watched_hall.py`, with commands running side by side, a clock to step and a limit that can fall.

The rack's 3,500 W hold 300 W of overhead and six GPUs: n1's and n2's in the group `batch`, and n3's idle at 200 W.
"""

import itertools
import json
import re
import socket
from contextlib import ExitStack, closing, contextmanager
from datetime import UTC, datetime

from aiohttp import web

from tests.support.command import BASE
from tests.support.forks.process import Clock
from tests.support.forks.run import Background
from tests.support.planning.power_sites import element, node, site_of, topology
from tests.support.services.bmcs import bmcs, tree_server
from tests.support.services.repos import Repo
from tests.support.sites.watched_hall import NEVER, NODES, PAIR, RACK, Hall, Watcher, until

HOUR = 3600
LONG_SETTLE = {"Site/site": {"settle": "1h"}}
PATIENT = {"timeout": "10m", "writeTimeout": "10m"}
"""For a driver, so that a request that a test holds never times out."""

_METERED = BASE | {"DeviceModel/pair": PAIR} | topology([element("rack", RACK)], [node("n[1-3]", "rack")])


def limit(watts, duration="2h"):
    """The arguments of that command."""
    return "limit", "rack", f"{watts}W", "--for", duration, "--reason", "a chiller tripped"


def above(watts):
    """For a gate: the writes of a cap above this."""
    return lambda _path, body: body["PowerLimitWatts"]["SetPoint"] > watts


@contextmanager
def rack(folder, *edits, state=None, metered=False, driver=PATIENT):
    """With these edits to the usual config committed, pushed and adopted."""
    with bmcs(NODES, PAIR, meters=site_of(_METERED) if metered else None) as fleet, ExitStack() as stack:
        site = Rack(folder, fleet, stack, state or folder / "state", driver, metered)
        site.first = site.commit(*edits)
        adopted = site.run("apply", "--yes", "--adopt")
        assert adopted.code == 0, adopted
        site.writes.clear()
        yield site
        site.stop_watchers()


class Rack(Hall):
    def __init__(self, folder, fleet, stack, state, driver, metered):
        super().__init__(folder, fleet, stack, state, Repo(folder), driver, {"TMPDIR": str(folder)})
        self.clock = stack.enter_context(closing(Clock(everywhere=True)))
        self.waits = {}
        """The product's constants to replace, in the commands started from now on."""
        self._metered, self._gates, self._numbers = metered, [], itertools.count(1)

    def specs(self, *edits):
        specs = super().specs(*edits)
        if self._metered:
            specs["Topology/hall"]["elements"][0]["meter"] = self.fleet.meter("rack")
        return specs

    def start(self, verb, *more, output="json", **options):
        return self._start([verb, *more, self.repo.config, *["--output", output] * bool(output)], **options)

    def run(self, verb, *more, **options):
        return self.start(verb, *more, **options).outcome()

    def watch(self, *more, interval=NEVER, remote=True, ready=True, **options):
        source = ["--repo", self.repo.remote, "."] if remote else [self.repo.config]
        showing = ["--listen", 0, "--log-format", "json"]
        process = self._start(["watch", *source, "--interval", interval, "--poll", "0.2s", *showing, *more], **options)
        self._watchers.append(watcher := Watcher(process, process.log))
        if ready:
            watcher.passes(1)
        return watcher

    def carry_out(self, command, *edits):
        """Commit these edits and have `apply` or `watch` set to work on them. Gives its process."""
        if command == "apply":
            self.commit(*edits)
            return self.start("apply", "--yes")
        watcher = self.watch()
        self.commit(*edits)
        return watcher.process

    def stop_watchers(self):
        for gate in self._gates:
            gate.release()
        for watcher in self._watchers:
            if watcher.process.returncode is None:
                watcher.stop()

    def hold(self, *arguments, **options):
        """A gate of the fleet's, which is released at the end of the test at the latest."""
        self._gates.append(gate := self.fleet.hold(*arguments, **options))
        self._stack.callback(gate.release)
        return gate

    def until(self, condition):
        return until(condition, lambda: f"{self.fleet.caps()}\n{self.logs()}")

    def falls_to(self, watts):
        """Wait until the rack's load is no more than this. From then on, a raise past it fails the test."""
        self.until(lambda: self.load() <= watts)
        self.limit = watts

    def raises(self):
        return [write for _, write in self.writes if write.after > write.before]

    def reads(self, name):
        return sum(request.name == name and request.method == "GET" for request in list(self.fleet.requests))

    def stored(self):
        """What the state holds, as `plan` shows it without a device or the lock."""
        return self.run("plan", "--offline").report

    def now(self):
        return datetime.fromtimestamp(datetime.now(UTC).timestamp() + self.clock.ahead, UTC)

    def logs(self):
        return "\n".join(f"{file.name}:\n{file.read_text()}" for file in sorted(self.folder.glob("*.log")))

    def webhook(self):
        """Gives the options for `watch`, and a function that waits for an event with some fields and returns it."""
        url, posts = self._stack.enter_context(tree_server({"/hook": lambda _: web.Response()}))
        self.env["RECONCILER_WEBHOOK_SECRET"] = "for a test"

        def told(name, **fields):
            def found():
                events = [event for post in list(posts) for event in post.body["events"]]
                return [event for event in events if event.items() >= {"event": name, **fields}.items()]

            return self.until(found)[0]

        return ("--webhook", f"{url}/hook"), told

    def silent_server(self):
        return self._stack.enter_context(SilentServer())

    def _start(self, arguments, env=None, **options):
        name = self.folder / f"{next(self._numbers):02}-{arguments[0]}"
        options |= {"clock": self.clock, "env": self.env | (env or {}), "waits": self.waits}
        process = Background([*arguments, "--state", self.state], name, **options)
        self._stack.callback(process.wait)
        self._stack.callback(process.kill)
        return process


class SilentServer(ExitStack):
    """It takes connections on loopback and never answers."""

    def __init__(self):
        super().__init__()
        self._listener = self.enter_context(socket.create_server(("127.0.0.1", 0)))
        self._listener.settimeout(60)
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"

    def wait_for_caller(self):
        self._caller = self.enter_context(self._listener.accept()[0])

    def caller_is_still_waiting(self):
        try:
            while self._caller.recv(4096, socket.MSG_DONTWAIT):
                pass
        except BlockingIOError:
            return True
        return False


def verdicts(watcher):
    """The verdict as each of the listener's four addresses gives it."""
    headlines = {"Compliant": "compliant", "Compliance unknown": "unknown", "Over a limit": "over"}
    status, metrics, page = (watcher.request(path)[1] for path in ("/status", "/metrics", "/"))
    return {
        "/status": json.loads(status)["verdict"],
        "/healthz": watcher.health()["verdict"],
        "/metrics": re.search(r'^reconciler_verdict\{verdict="(\w+)"\} 1', metrics, re.M)[1],
        "/": headlines[re.search("<h1>(.*)</h1>", page)[1]],
    }


def shows_verdict(watcher, verdict):
    """Wait until all four give it."""
    until(
        lambda: set(verdicts(watcher).values()) == {verdict}, lambda: f"{verdicts(watcher)}\n{watcher.log.read_text()}"
    )
