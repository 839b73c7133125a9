"""Simulated BMCs and meters, served from a background thread."""

import asyncio
import threading
from contextlib import contextmanager

from reconciler.drivers.simulator.options import Options
from reconciler.drivers.simulator.server import Simulator
from reconciler.model.documents.device import DeviceModelSpec
from reconciler.model.documents.drivers import RedfishDriver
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
