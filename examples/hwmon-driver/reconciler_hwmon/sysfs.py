"""Read and write hwmon's files, which hold microwatts, without ever blocking the event loop."""

import asyncio
import math
import threading
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import TypeVar

from reconciler.model.observed import ChipReading

Result = TypeVar("Result")


def list_gpus(folder: Path) -> dict[str, Path]:
    """Each GPU's hwmon folder by the GPU's id, in the order of their numbers."""
    gpus = [
        path for path in folder.iterdir() if (path / "power1_cap").exists() and (path / "device/unique_id").exists()
    ]
    gpus.sort(key=lambda path: (len(path.name), path.name))
    return {(path / "device/unique_id").read_text().strip(): path for path in gpus}


def read_gpu(gpu_id: str, folder: Path) -> ChipReading:
    try:
        cap = math.ceil(read_watts(folder / "power1_cap"))
    except (OSError, ValueError) as problem:
        return ChipReading(gpu_id, None, problem=describe(problem))
    minimum, maximum, default, draw = (
        _optional_watts(folder / f"power1_{name}") for name in ("cap_min", "cap_max", "cap_default", "average")
    )
    return ChipReading(gpu_id, cap, minimum, maximum, default, draw=draw)


def read_watts(file: Path) -> float:
    return int(file.read_text()) / 1_000_000


def write_cap(folder: Path, watts: int) -> None:
    with (folder / "power1_cap").open("r+") as file:
        file.write(f"{watts * 1_000_000}\n")
        file.truncate()


def describe(problem: OSError | ValueError) -> str:
    """Without the path, which would differ from node to node."""
    if isinstance(problem, TimeoutError):
        return "hwmon did not answer within the timeout"
    return f"hwmon: {problem.strerror}" if isinstance(problem, OSError) else "an hwmon file does not hold a number"


async def in_thread(seconds: float, function: Callable[..., Result], *arguments: object) -> Result:
    """Raises TimeoutError after `seconds`.

    A file of a hung GPU can block for ever. With `asyncio.to_thread` such calls would fill its pool of threads, and
    keep the process from exiting.
    """
    result: Future[Result] = Future()
    result.set_running_or_notify_cancel()

    def work() -> None:
        try:
            result.set_result(function(*arguments))
        except Exception as problem:
            result.set_exception(problem)

    threading.Thread(target=work, daemon=True).start()
    async with asyncio.timeout(seconds):
        return await asyncio.wrap_future(result)


def _optional_watts(file: Path) -> int | None:
    try:
        return round(read_watts(file)) or None
    except (OSError, ValueError):
        return None
