"""Work out which GPU each series is of, and keep one sample for it however many series repeat its watts."""

import asyncio
import re
from collections import defaultdict
from collections.abc import AsyncIterator, Hashable, Mapping
from math import isnan
from typing import NamedTuple

from reconciler.drivers.prometheus.reply import SERIES_PER_TURN
from reconciler.drivers.prometheus.samples import Sample
from reconciler.model.observed import DrawSample

_AMD_INDEX = ("gpu_id", "GPU_ID")
_AMD_SERIAL = ("serial_number", "SERIAL_NUMBER")
_AMD_MODE = ("gpu_compute_partition_type", "GPU_COMPUTE_PARTITION_TYPE")
_PARTITIONED = {"dpx", "tpx", "qpx", "cpx"}
_WITH_PORT = re.compile(r"([^:]+|\[.+\]):\d+")


class GpuLabels(NamedTuple):
    """The labels that say which GPU a series is of. In each list, the first that a series has counts."""

    host: tuple[str, ...] = ("Hostname", "hostname", "HOSTNAME")
    number: tuple[str, ...] = ("gpu", *_AMD_INDEX)
    uuid: tuple[str, ...] = ("UUID",)

    @property
    def names(self) -> list[str]:
        return sorted({*self.host, *self.number, *self.uuid, *_AMD_SERIAL, *_AMD_MODE})


class GpuSamples:
    """The highest value counts: MIG instances and pods repeat their GPU's watts, and AMD's later partitions read 0."""

    def __init__(self, labels: GpuLabels) -> None:
        self._labels = labels
        self._by_gpu: dict[Hashable, DrawSample] = {}
        self._partition_ids: dict[str, set[int | None]] = defaultdict(set)
        """By host. AMD's exporter gives each partition a `gpu_id` of its own, so there it is not the GPU's index."""

    def add(self, sample: Sample) -> bool:
        """False if its labels name no GPU."""
        labels = sample.labels
        host, index = _first(labels, self._labels.host), _first(labels, self._labels.number)
        uuid = _first(labels, self._labels.uuid)
        number = int(index) if index.isdecimal() and len(index) < 6 else None
        if not uuid and (not host or number is None):
            return False
        if ":" in host and (address := _WITH_PORT.fullmatch(host)):
            host = address[1]
        gpu: Hashable = uuid or (host, number)
        if _first(labels, _AMD_MODE).lower() in _PARTITIONED and index == _first(labels, _AMD_INDEX):
            serial = _first(labels, _AMD_SERIAL)
            self._partition_ids[host].add(number if serial else None)
            gpu = (host, serial) if serial else gpu
        found = DrawSample(host, number, uuid, sample.watts, sample.age)
        self._by_gpu[gpu] = _merged(self._by_gpu[gpu], found) if gpu in self._by_gpu else found
        return True

    async def each(self) -> AsyncIterator[DrawSample]:
        """One for each GPU. Its `number` is None where the labels do not show its index for certain."""
        partitioned: dict[str, list[DrawSample]] = defaultdict(list)
        for count, gpu in enumerate(self._by_gpu.values(), 1):
            if gpu.host in self._partition_ids:
                partitioned[gpu.host].append(gpu)
            else:
                yield gpu
            if count % SERIES_PER_TURN == 0:
                await asyncio.sleep(0)
        for host, gpus in partitioned.items():
            for gpu in _renumbered(gpus, self._partition_ids[host]):
                yield gpu
            await asyncio.sleep(0)


def has_gpu_index(sample: Sample) -> bool:
    return bool(_first(sample.labels, GpuLabels().number))


def _first(labels: Mapping[str, str], names: tuple[str, ...]) -> str:
    for name in names:
        if name in labels:
            return labels[name]
    return ""


def _merged(one: DrawSample, other: DrawSample) -> DrawSample:
    first = min(one, other, key=lambda sample: sample.number or 0)
    watts = other.watts if isnan(other.watts) else max(one.watts, other.watts)
    return first._replace(watts=watts, age=max(one.age, other.age))


def _renumbered(gpus: list[DrawSample], partition_ids: set[int | None]) -> list[DrawSample]:
    """Count one host's GPUs in the order of their first partitions. A gap in the ids could hide a whole GPU."""
    ids = partition_ids | {gpu.number for gpu in gpus}
    complete = ids == set(range(len(ids)))
    ordered = sorted(gpus, key=lambda gpu: gpu.number or 0)
    return [gpu._replace(number=index if complete else None) for index, gpu in enumerate(ordered)]
