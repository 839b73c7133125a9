"""Simulated BMCs and meters, served from a background thread, and the Redfish driver to reach them with."""

import asyncio
import threading
from collections import namedtuple
from contextlib import contextmanager

from aiohttp import web

from reconciler.drivers.redfish.driver import Redfish
from reconciler.drivers.simulator.options import Options
from reconciler.drivers.simulator.port import Port
from reconciler.drivers.simulator.server import Simulator
from reconciler.model.documents.device import DeviceModelSpec
from reconciler.model.documents.drivers import Meter, RedfishDriver
from reconciler.model.observed import Chip, Write
from reconciler.model.site import Node, Site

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
    simulator = Simulator(nodes, Options(**options))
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
        simulator.on_write = self._written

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
        """The kinds are in docs/simulator.md."""
        self.simulator.bmcs[name].inject(kind, count, value)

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


def redfish_node(url, name="node1", **fields):
    driver = RedfishDriver.model_validate({"type": "redfish", "url": url, **fields})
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

    def write(self, node, writes, hint="", may_write=lambda: True):
        return self.run(self.driver.write(node, writes, may_write, hint))

    def meter(self, fields):
        return self.run(self.driver.read_meter(Meter.model_validate(fields)))


def first_read(node, **wanted):
    """A reading by a command of its own, whose hint the next can use."""
    with redfish() as client:
        return client.read(node, **wanted)


def capping(reading, watts, *, cpu=False, **fields):
    """Writes for a reading's chips: one value for all, or a mapping from index to watts."""
    chips = reading.cpus if cpu else reading.gpus
    wanted = watts if isinstance(watts, dict) else dict.fromkeys(range(len(chips)), watts)
    return [Write(Chip("node", cpu, index), chips[index].id, value, **fields) for index, value in wanted.items()]


@contextmanager
def tree_server(tree):
    """Serve a mapping from path to JSON body, or to a function of the request. Gives the URL and a list of requests.

    It ignores queries, unless a path is listed with one, and merges a PATCH into the body.
    """
    seen = []

    def merge(into, patch):
        for key, value in patch.items():
            into[key] = merge(into.get(key, {}), value) if isinstance(value, dict) else value
        return into

    async def answer(request):
        body = await request.json() if request.body_exists else None
        seen.append(Seen(request.method, request.path, dict(request.headers), body))
        found = tree.get(request.raw_path, tree.get(request.path, lambda _: web.Response(status=404)))
        if callable(found):
            return found(request)
        if request.method == "PATCH":
            merge(found, body)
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
