"""Match the samples of `Site.telemetry` to the site's GPUs."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from reconciler.model.diagnostics import Diagnostic, warning
from reconciler.model.layout import Floats, Layout
from reconciler.model.observed import DrawSample


class MatchedDraws(NamedTuple):
    """For each slot; NaN where no sample is its."""

    watts: Floats
    age: Floats


def match_samples(layout: Layout, ids: Mapping[str, Sequence[str]], samples: Sequence[DrawSample]) -> MatchedDraws:
    """By UUID where a node's driver gave the same one in `ids`, and else by host name and index."""
    starts, position = layout.starts.tolist(), layout.position
    by_uuid = {
        _bare(chip_id): starts[position[node]] + index
        for node in ids.keys() & position.keys()
        for index, chip_id in enumerate(ids[node][: layout.gpus[position[node]]])
    }
    short_names = [name.partition(".")[0].lower() for name in layout.nodes]
    by_short_name = dict(zip(short_names, range(len(short_names)), strict=True))
    if len(by_short_name) < len(short_names):
        by_short_name = {}
    surely, probably = dict[int, DrawSample](), dict[int, DrawSample | None]()
    for sample in samples:
        if sample.uuid and (slot := by_uuid.get(_bare(sample.uuid))) is not None:
            surely[slot] = sample
            continue
        at = position.get(sample.host, by_short_name.get(sample.host.partition(".")[0].lower()))
        if at is not None and sample.number is not None and 0 <= sample.number < layout.gpus[at]:
            slot = starts[at] + sample.number
            probably[slot] = None if slot in probably else sample  # Two hosts of one name: neither can be believed.
    found = {slot: sample for slot, sample in (probably | surely).items() if sample}
    watts, age = np.full((2, layout.size), np.nan)
    watts[list(found)], age[list(found)] = [s.watts for s in found.values()], [s.age for s in found.values()]
    return MatchedDraws(watts, age)


def telemetry_warnings(problem: str | None) -> list[Diagnostic]:
    message = f"the telemetry gives no draw for some or all GPUs: {problem}"
    return [warning("telemetry-unknown", message)] if problem else []


def _bare(uuid: str) -> str:
    """NVML writes `GPU-` before a UUID, and a BMC does not."""
    return uuid.lower().removeprefix("gpu-")
