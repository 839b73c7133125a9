"""Simulated BMCs and meters, served from a background thread, and the Redfish driver to reach them with."""

import asyncio
import json
import threading
import time
from collections import namedtuple
from contextlib import contextmanager

from aiohttp import web

from reconciler.drivers.redfish.driver import Redfish
from reconciler.drivers.redfish.settings import RedfishMeterSettings, RedfishSettings
from reconciler.model.documents.device import DeviceModelSpec
from reconciler.model.observed import Chip, Write
from reconciler.model.site import Node, Site
from reconciler.simulation.bmc.options import BmcOptions
from reconciler.simulation.bmc.port import Port
from reconciler.simulation.bmc.server import Simulator

BOX = {"flavor": "h100", "gpus": {"count": 8, "min": 200, "max": 700}, "overhead": 1000}


@contextmanager
def background_loop():
    """Gives a function that runs a coroutine on another thread's loop and returns its result."""
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()

    def run(coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, loop).result(60)

    async def cancel_the_rest():
        rest = asyncio.all_tasks() - {asyncio.current_task()}
        for task in rest:
            task.cancel()
        await asyncio.gather(*rest, return_exceptions=True)

    try:
        yield run
    finally:
        run(cancel_the_rest())
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


@contextmanager
def bmcs(nodes, model=BOX, *, meters=None, on_write=None, **options):
    """Serve a Site, a list of names of one model, or a mapping from name to model. A model may be a plain spec.

    `meters` is a Site whose elements get meters; `options` are the simulator's Options. `on_write(stored)` runs after
    every stored write, and the first exception it raises is raised again on leaving.
    """
    if not isinstance(nodes, Site):
        models = nodes if isinstance(nodes, dict) else dict.fromkeys(nodes, model)
        nodes = {name: DeviceModelSpec.model_validate(spec) for name, spec in models.items()}
    simulator = Simulator(nodes, BmcOptions(**options))
    if meters:
        simulator.meter(meters)
    fleet = Fleet(simulator, on_write)
    with background_loop() as run:
        run(simulator.__aenter__())
        try:
            yield fleet
        finally:
            run(simulator.__aexit__())
    if fleet.errors:
        raise fleet.errors[0]


class Fleet:
    def __init__(self, simulator, on_write):
        self.simulator = simulator
        self.requests = simulator.requests
        self.writes = simulator.writes
        self.on_write = on_write
        self.errors = []
        self._gates = []
        simulator.on_write = self._written
        simulator.before_answer = self._pass_gates

    async def _pass_gates(self, name, request):
        for gate in list(self._gates):
            await gate.let_through(name, request)

    def _written(self, stored):
        try:
            if self.on_write:
                self.on_write(stored)
        except BaseException as error:
            self.errors.append(error)

    def url(self, name):
        return self.simulator.urls[name]

    def driver(self, name, **fields):
        """The node's `driver` as a config has it."""
        return {"type": "redfish", "url": self.url(name), **fields}

    def node(self, name, **fields):
        return redfish_node(self.url(name), name, **fields)

    def meter(self, element, **fields):
        """The element's `meter` as a config has it."""
        return {"url": self.simulator.meter_urls[element], **fields}

    def hardware(self, name):
        return self.simulator.bmcs[name].hardware

    def caps(self, name=None):
        """One node's GPU caps, or every node's by name."""
        if name is None:
            return {name: self.caps(name) for name in self.simulator.bmcs}
        hardware = self.hardware(name)
        return [hardware.limit(gpu) for gpu in hardware.slots().values()]

    def cpu_caps(self, name):
        hardware = self.hardware(name)
        return [hardware.limit(cpu) for cpu in hardware.cpus]

    def set_caps(self, name, watts):
        """Change caps behind the driver's back, to one value or one for each GPU. It is not logged as a write."""
        for gpu, value in self._each(name, watts):
            gpu.cap = gpu.oneshot = value

    def set_demand(self, name, watts):
        for gpu, value in self._each(name, watts):
            gpu.demand = value

    def fault(self, name, kind, count=None, value=None):
        """The kinds are in docs/reference/simulator.md."""
        self.simulator.bmcs[name].inject(kind, count, value)

    def hold(self, name, method="PATCH", when=None):
        """Hold a node's requests before they take effect, until the gate that this returns is released.

        `when(path, body)` narrows which; `body` is None for a GET. None for `name` or `method` matches any.
        """
        self._gates.append(gate := Gate(name, method, when))
        return gate

    def meter_fault(self, element, kind, count=None, value=None):
        self.simulator.meters[element].inject(kind, count, value)

    def heal(self, name=None):
        """End the faults of one node or meter, or of all."""
        for key, device in [*self.simulator.bmcs.items(), *self.simulator.meters.items()]:
            if name in (None, key):
                device.faults.clear()

    def sessions(self):
        return sum(len(bmc.accounts.sessions) for bmc in self.simulator.bmcs.values())

    def connections(self, name):
        """How many it has accepted so far."""
        return self.simulator.ports[name].accepted

    def _each(self, name, watts):
        gpus = self.hardware(name).gpus
        return zip(gpus, watts if isinstance(watts, list) else [watts] * len(gpus), strict=True)


Held = namedtuple("Held", "name method path body")


class Gate:
    """A request that was held lands when it is released, even if its sender has given up."""

    def __init__(self, name, method, when):
        self._name, self._method, self._when = name, method, when
        self._changed = threading.Condition()
        self._held = []
        self._released = False

    @property
    def waiting(self):
        """The requests held now, in the order they came."""
        with self._changed:
            return [held for held, _ in self._held]

    def wait(self, count=1, seconds=30):
        """Block until this many are held, and give them."""
        with self._changed:
            assert self._changed.wait_for(lambda: len(self._held) >= count, seconds), f"only {self.waiting} came"
            return self.waiting

    def release(self):
        with self._changed:
            self._released, held, self._held = True, self._held, []
        for _, resume in held:
            resume()

    async def let_through(self, name, request):
        if self._released or self._name not in (None, name) or self._method not in (None, request.method):
            return
        body = json.loads(await request.read()) if request.body_exists else None
        if self._when and not self._when(request.path, body):
            return
        released, loop = asyncio.Event(), asyncio.get_running_loop()
        with self._changed:
            if self._released:
                return
            self._held.append(
                (Held(name, request.method, request.path, body), lambda: loop.call_soon_threadsafe(released.set))
            )
            self._changed.notify_all()
        await released.wait()


def redfish_node(url, name="node1", **fields):
    driver = RedfishSettings.model_validate({"type": "redfish", "url": url, **fields})
    return Node(name, "box", "hall", driver, (), {}, {}, False)


@contextmanager
def redfish():
    """The Redfish driver with blocking calls. Leaving closes it, as the end of a command does."""
    with asyncio.Runner() as runner:
        client = Client(runner.run)
        try:
            yield client
        finally:
            runner.run(client.driver.close())


class Client:
    def __init__(self, run):
        self.run = run
        self.driver = Redfish()

    def read(self, node, hint="", **wanted):
        return self.run(self.driver.read(node, hint, **wanted))

    def read_one(self, node, chip_id, hint=""):
        return self.run(self.driver.read_one(node, chip_id, hint))

    def write(self, node, writes, hint="", may_write=lambda: True, **options):
        return self.run(self.driver.write(node, writes, may_write, hint, **options))

    def meter(self, fields):
        return self.run(self.driver.read_meter(RedfishMeterSettings.model_validate(fields)))


def first_read(node, **wanted):
    """A reading by a command of its own, whose hint the next can use."""
    with redfish() as client:
        return client.read(node, **wanted)


def capping(reading, watts, *, cpu=False, **fields):
    """Writes for a reading's chips: one value for all, or a mapping from index to watts."""
    chips = reading.cpus if cpu else reading.gpus
    wanted = watts if isinstance(watts, dict) else dict.fromkeys(range(len(chips)), watts)
    return [Write(Chip("node", cpu, index), chips[index].id, value, **fields) for index, value in wanted.items()]


class RequestedLag:
    """Makes a tree's `Requested…` limits lag its `SetPoint`, as a GB300's do: by `seconds`, or until `catch_up()`.

    Each GPU that shows them starts with an earlier persistent request for its present limit.
    """

    def __init__(self, seconds=None):
        self._seconds = seconds
        self._pending = []
        self._lock = threading.Lock()

    def start(self, tree):
        for body in tree.values():
            if self._lags(body):
                self._show(body, body["PowerLimitWatts"]["SetPoint"])

    def written(self, metrics):
        if self._lags(metrics):
            due = float("inf") if self._seconds is None else time.monotonic() + self._seconds
            with self._lock:
                self._pending.append((due, metrics, metrics["PowerLimitWatts"]["SetPoint"]))

    def catch_up(self, until=float("inf")):
        with self._lock:
            while self._pending and self._pending[0][0] <= until:
                self._show(*self._pending.pop(0)[1:])

    @staticmethod
    def _lags(body):
        oem = body.get("Oem", {}).get("Nvidia", {}) if isinstance(body, dict) and "PowerLimitWatts" in body else {}
        return "RequestedOneshotPowerLimitWatts" in oem

    @staticmethod
    def _show(metrics, watts):
        metrics["Oem"]["Nvidia"].update(
            PowerLimitPersistency=True,
            RequestedOneshotPowerLimitWatts=float(watts),
            RequestedPersistentPowerLimitWatts=float(watts),
        )


@contextmanager
def tree_server(tree, lag=None):
    """Serve a mapping from path to JSON body, or to a function of the request. Gives the URL and a list of requests.

    It ignores queries, unless a path is listed with one, and merges a PATCH into the body. `lag` is a RequestedLag.
    """
    seen = []
    if lag:
        lag.start(tree)

    def merge(into, patch):
        for key, value in patch.items():
            into[key] = merge(into.get(key, {}), value) if isinstance(value, dict) else value
        return into

    async def answer(request):
        is_json = request.body_exists and request.content_type != "application/x-www-form-urlencoded"
        body = await request.json() if is_json else None
        seen.append(Seen(request.method, request.path, dict(request.headers), body))
        found = tree.get(request.raw_path, tree.get(request.path, lambda _: web.Response(status=404)))
        if callable(found):
            return found(request)
        if request.method == "PATCH":
            merge(found, body)
            if lag:
                lag.written(found)
        elif lag:
            lag.catch_up(time.monotonic())
        return web.json_response(found) if request.method == "GET" else web.Response(status=204)

    async def listen():
        port = Port(answer)
        await port.listen("127.0.0.1", 0)
        return port

    with background_loop() as run:
        port = run(listen())
        try:
            yield port.url, seen
        finally:
            run(port.close())


Seen = namedtuple("Seen", "method path headers body")
PROCESSORS = "/redfish/v1/Systems/1/Processors"


def small_tree(names=("GPU_0", "GPU_1")):
    """The least that a BMC with these GPUs shows."""
    tree = {
        "/redfish/v1": {"Systems": {"@odata.id": "/redfish/v1/Systems"}},
        "/redfish/v1/Systems": {"Members": [{"@odata.id": "/redfish/v1/Systems/1"}]},
        "/redfish/v1/Systems/1": {"Processors": {"@odata.id": PROCESSORS}},
        PROCESSORS: {"Members": [{"@odata.id": f"{PROCESSORS}/{name}"} for name in names]},
    }
    for name in names:
        path = f"{PROCESSORS}/{name}"
        tree[path] = {"ProcessorType": "GPU", "UUID": name, "EnvironmentMetrics": {"@odata.id": f"{path}/Metrics"}}
        tree[f"{path}/Metrics"] = {"PowerLimitWatts": {"SetPoint": 700, "AllowableMin": 200, "AllowableMax": 700}}
    return tree
