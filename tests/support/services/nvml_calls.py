"""Call the NVML driver as the engine does."""

import asyncio

from reconciler.drivers.nvml.driver import Nvml
from reconciler.drivers.nvml.settings import NvmlSettings
from reconciler.model.observed import Chip, Write
from reconciler.model.site import Node


def node(name="node1", **spec):
    return Node(name, "h200", "hall", NvmlSettings.model_validate({"type": "nvml", **spec}), (), {}, {}, False)


def to(gpus, gpu, watts=None, **more):
    return Write(Chip("node1", False, gpu), gpus.uuids[gpu], watts, **more)


def drive(story):
    """Run `story(driver)`, and close the driver."""

    async def run():
        driver = Nvml()
        try:
            return await story(driver)
        finally:
            await driver.close()

    return asyncio.run(run())


def always():
    return True


def read(where=None, **options):
    return drive(lambda driver: driver.read(where or node(), **options))


def write(writes, where=None, may_write=always):
    return drive(lambda driver: driver.write(where or node(), writes, may_write))


def caps(reading):
    assert reading.error is None, reading.error
    return [gpu.cap for gpu in reading.gpus]


def outcomes(results):
    return [result.outcome for result in results]
