"""Read and write the caps of a node's GPUs."""

from collections.abc import Callable, Sequence
from pathlib import Path

from reconciler.drivers.protocol import WriteProgress
from reconciler.model.observed import NodeReading, Write, WriteResult
from reconciler.model.site import Node
from reconciler_hwmon.settings import HwmonSettings
from reconciler_hwmon.sysfs import describe, in_thread, list_gpus, read_gpu, write_cap


class HwmonDriver:
    async def read(self, node: Node, hint: str = "", *, cpus: bool = False, profiles: bool = False) -> NodeReading:
        timeout = _settings(node).timeout
        try:
            gpus = await _find_gpus(node)
            return NodeReading(tuple([await in_thread(timeout, read_gpu, *gpu) for gpu in gpus.items()]))
        except OSError as problem:
            return NodeReading(error=describe(problem))

    async def read_one(self, node: Node, chip_id: str, hint: str = "") -> NodeReading:
        return await self.read(node)

    async def write(
        self,
        node: Node,
        writes: Sequence[Write],
        may_write: Callable[[], bool],
        hint: str = "",
        *,
        cut: bool = False,
        progress: WriteProgress | None = None,
    ) -> list[WriteResult]:
        stopped = False

        def clear_to_send(write: Write) -> bool:
            nonlocal stopped
            stopped = stopped or not may_write()
            if progress and not stopped:
                progress.sending(write)
            return not stopped

        results = []
        for write in writes:
            results.append(await _write_one(node, write, clear_to_send))
            if progress:
                progress.finished(results[-1])
        return results

    async def close(self) -> None:
        """No file stays open between calls."""


async def _write_one(node: Node, write: Write, clear_to_send: Callable[[Write], bool]) -> WriteResult:
    timeout = _settings(node).timeout
    if write.profiles is not None:
        return WriteResult(write, "refused", detail="hwmon has no workload profiles")
    try:
        if not (folder := (await _find_gpus(node)).get(write.id)):
            return WriteResult(write, "refused", detail="no GPU has this id any more")
        watts = (await in_thread(timeout, read_gpu, write.id, folder)).default if write.reset else write.watts
    except OSError as problem:
        return WriteResult(write, "refused", detail=describe(problem))
    if watts is None:
        return WriteResult(write, "refused", detail="the GPU shows no default cap")
    if not clear_to_send(write):
        return WriteResult(write, "refused", detail="not sent, because the pass stopped writing")
    try:
        await in_thread(timeout, write_cap, folder, watts)
        gpu = await in_thread(timeout, read_gpu, write.id, folder)
    except PermissionError as problem:
        return WriteResult(write, "refused", detail=describe(problem))
    except OSError as problem:  # Also a timeout. The write may have landed, or may yet.
        return WriteResult(write, "unconfirmed", detail=describe(problem))
    if gpu.cap != watts:
        return WriteResult(write, "unconfirmed", gpu.cap, gpu.problem or "another cap was read back")
    return WriteResult(write, "confirmed", gpu.cap, draw=gpu.draw)


async def _find_gpus(node: Node) -> dict[str, Path]:
    settings = _settings(node)
    return await in_thread(settings.timeout, list_gpus, Path(settings.address_of(node.name)))


def _settings(node: Node) -> HwmonSettings:
    assert isinstance(node.driver, HwmonSettings)
    return node.driver
