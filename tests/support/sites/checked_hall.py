"""A site of simulated BMCs under the real command, with the Executing rule checked after every single write.

The loads are worked out here from the simulated hardware and the config as written, with none of the product's code.
"""

import os
import signal
import time
from contextlib import contextmanager, suppress
from fractions import Fraction
from functools import partial
from pathlib import Path

from tests.support.command import BASE, write_config
from tests.support.forks.run import forked
from tests.support.services.bmcs import bmcs

NODES = ["n1", "n2", "n3"]
PAIR = {"flavor": "h100", "gpus": {"count": 2, "min": 200, "max": 700}, "overhead": 100}
TOO_OLD = 600
"""Seconds after which no write can land, and which outlast the default `unreachableGrace`."""


def group(members, bundle="flex", **fields):
    return {"members": members, "policyBundle": bundle, **fields}


@contextmanager
def hall(folder, nodes=NODES, model=PAIR, *, limit=3500, **options):
    """By default three nodes of two GPUs in one rack, which has room for four GPUs at 700 W and two at 200 W."""
    with bmcs(list(nodes), model, **options) as fleet:
        parents = nodes if isinstance(nodes, dict) else {name: ["rack"] for name in nodes}
        yield Hall(folder, fleet, model, parents, limit)


@contextmanager
def running(folder, **options):
    """That hall, adopted with `batch` on n1 and n2 at 700 W and n3 idle. A group on n3 has to steal."""
    with hall(folder, **options) as site:
        site.specs["ResourceGroup/batch"] = group(["n1", "n2"], priority=10)
        assert site.apply("--adopt").code == 0
        site.forget()
        yield site


class Hall:
    def __init__(self, folder, fleet, model, parents, limit):
        self.folder, self.fleet, self.model, self.parents = folder, fleet, model, parents
        self.config, self.state = folder / "config", folder / "state"
        self.specs = BASE | {"DeviceModel/box": model, "Site/site": {"settle": 0}}
        self.elements = {"rack": {"limit": limit}}
        """Parents first."""
        self.survive_loss_of = []
        self.drivers = {name: {} for name in parents}
        """More fields for each node's driver."""
        self.env = {}
        self.ahead = 0
        """Seconds by which the command's clock is fast."""
        self.after_write = None
        """Called with the number of writes stored in this run."""
        self.delays = dict.fromkeys(parents, 0)
        """How many of each node's next writes are answered as usual but do not land until `land`."""
        self.pending = {}
        self.times = []
        self._pid, self._count, self._began = None, 0, {}
        fleet.on_write = self._stored
        for name in parents:
            hardware = fleet.hardware(name)
            hardware.store = partial(self._store, name, hardware.store)

    def write_config(self):
        nodes = [
            {"names": name, "model": "box", "parents": parents, "driver": self.fleet.driver(name, **self.drivers[name])}
            for name, parents in self.parents.items()
        ]
        elements = [{"name": name, **fields} for name, fields in self.elements.items()]
        topology = {"policyBundle": "none", "elements": elements, "surviveLossOf": self.survive_loss_of, "nodes": nodes}
        self._count, self._began = 0, {name: load for name, load, _ in self.budgets()}
        return write_config(self.config, self.specs | {"Topology/hall": topology})

    def arguments(self, verb, *more):
        return [verb, self.write_config(), "--state", self.state, *more]

    def run(self, verb, *more, output="json", **options):
        arguments = self.arguments(verb, *more, "--output", output)
        outcome = forked(arguments, self.folder, started=self.watch, env=self.env, ahead=self.ahead, **options)
        self._pid = None
        # What a killed command had already sent is still served.
        deadline = time.monotonic() + 1
        while outcome.code < 0 and time.monotonic() < deadline and self._connected():
            time.sleep(0.001)
        assert "Traceback" not in outcome.stderr, outcome.stderr
        if self.fleet.errors:
            raise self.fleet.errors[0]
        return outcome

    def apply(self, *more, **options):
        return self.run("apply", "--yes", *more, **options)

    def watch(self, pid):
        self._pid = pid

    def signal(self, number=signal.SIGKILL):
        if self._pid:
            with suppress(ProcessLookupError):
                os.kill(self._pid, number)

    def threads(self):
        return len(list(Path(f"/proc/{self._pid}/task").glob("*")))

    def at_write(self, number, action):
        """Once, when that many writes of a run are stored and before the last of them is answered."""

        def after_write(count):
            if count == number:
                self.after_write = None
                action()

        self.after_write = after_write

    def caps(self):
        return self.fleet.caps()

    def written(self):
        return [(write.node, write.number, write.after) for write in self.fleet.writes]

    def forget(self):
        for log in (self.fleet.writes, self.fleet.requests, self.times):
            log.clear()

    def stored_files(self):
        return {file.name: file.read_bytes() for file in self.state.glob("*")}

    def land(self):
        pending, self.pending = self.pending, {}
        for chip, watts in pending.items():
            chip.cap = chip.oneshot = chip.persistent = watts

    def assert_converged(self, done):
        """The hardware has what `apply` reported, that is what was granted, and nothing is left to plan."""
        assert done.report["caps"] == self.caps()
        again = self.run("plan")
        assert (again.code, again.report["actions"], again.report["changes"]) == (done.code, [], [])
        for name, planned in again.report["groups"].items():
            # A rejection says by how much it missed, which moves with the grants.
            reached, moving = done.report["groups"][name], {"measuredWatts": 0, "reason": ""}
            assert planned | moving == reached | moving, (planned, reached)
        assert not again.said() & {"unconfirmed", "unreachable", "write-failed"}
        assert done.report["compliant"] == all(load <= limit for _, load, limit in self.budgets())

    def budgets(self, only=None):
        """Each budget's name, load and limit; with `only`, for those that this node draws from."""
        return self._budgets_at({name: self._load(name) for name in self.parents}, only)

    def budget_weights(self):
        """By budget: its load with no node drawing, and what a watt on each node under it adds to that."""
        idle = dict.fromkeys(self.parents, 0)
        weights = {budget: (load, {}) for budget, load, _ in self._budgets_at(idle, None)}
        for node in self.parents:
            for budget, load, _ in self._budgets_at(idle | {node: 1}, node):
                weights[budget][1][node] = load - weights[budget][0]
        return weights

    def _budgets_at(self, loads, only):
        for lost in [None, *self.survive_loss_of]:
            alive = set()
            for name, element in self.elements.items():
                if name != lost and (not element.get("parents") or alive & set(element["parents"])):
                    alive.add(name)
            shares, above = dict.fromkeys(alive, Fraction(0)), set()

            def spread(load, parents, mine, alive=alive, shares=shares, above=above):
                live = alive & set(parents)
                for parent in live:
                    shares[parent] += Fraction(load) / len(live)
                above.update(live if mine else ())

            for name, parents in self.parents.items():
                spread(loads[name], parents, only in (None, name))
            for name, element in reversed(self.elements.items()):
                if name in alive:
                    load = element.get("staticLoad", 0) + shares[name] / Fraction(str(element.get("efficiency", 1)))
                    spread(load, element.get("parents", ()), name in above)
                    limits = [element["limit"] * Fraction(str(element.get("derate", 1)))]
                    limits += [t["limit"] for t in self._all("LoadTarget") if t["element"] == name and not lost]
                    if name in above:
                        yield f"{name} without {lost}" if lost else name, load, min(limits)

    def _all(self, kind):
        return [spec for key, spec in self.specs.items() if key.startswith(f"{kind}/") and spec]

    def _load(self, name):
        """With every write that may yet land."""
        hardware = self.fleet.hardware(name)
        chips = {*hardware.gpus, *hardware.slots().values(), *hardware.cpus}
        return self.model["overhead"] + sum(max(hardware.limit(chip), self.pending.get(chip, 0)) for chip in chips)

    def _connected(self):
        return any(port.open_connections for port in self.fleet.simulator.ports.values())

    def _store(self, name, store, chip, watts, **how):
        if self.delays[name] and not chip.cpu:
            self.delays[name] -= 1
            self.pending[chip] = max(watts, self.pending.get(chip, 0))
            if watts > chip.cap:
                try:
                    self._check(name)
                except AssertionError as broken:
                    self.fleet.errors.append(broken)
            return
        # A read-back at its value ends the doubt about a write, so a BMC cannot be allowed to play it again after one.
        if watts >= self.pending.get(chip, 0):
            self.pending.pop(chip, None)
        store(chip, watts, **how)

    def _stored(self, write):
        self.times.append(time.monotonic())
        self._count += 1
        if write.after > write.before:
            self._check(write.node)
        if self.after_write:
            self.after_write(self._count)

    def _check(self, node):
        # A shared-GPU update under an overloaded element may return to the load that it began with.
        shared = any("gpuLimits" in spec for spec in self._all("ResourceGroup"))
        for name, load, limit in self.budgets(node):
            allowed = max(limit, self._began[name]) if shared else limit
            assert load <= allowed, f"a raise on {node} left {name} at {float(load)} W, over {float(limit)} W"
