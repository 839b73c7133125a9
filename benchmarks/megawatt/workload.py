"""The two clusters' jobs, and the windows of time that are replayed. These are fixed: never tune them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from reconciler.model.layout import Floats

from . import traces
from .cluster import GPUS_A_NODE, INFERENCE, INFERENCE_NODES, PRETRAINING, TRAINING_NODES, Job
from .draw import IDLE, Demand, demand_of
from .job_queue import schedule

HOUR, DAY, WEEK = 3600, 86_400, 604_800
WARM_UP, MEASURED = 180, 600
"""A window's seconds: those that are replayed but not counted, and then the rest."""
MIXED_STARTS = range(DAY + 6 * HOUR, WEEK, 12 * HOUR)
"""The first day is left out, since the trace starts with an empty cluster."""
RECORDED_NODES, RECORDED_SECONDS = 64, 1800


@dataclass(frozen=True, eq=False)
class Window:
    nodes: int
    seconds: range
    warm_up: int
    jobs: dict[Job, Demand]

    @property
    def gpus(self) -> int:
        return self.nodes * GPUS_A_NODE

    def wanted_watts(self) -> Floats:
        """What each GPU would draw in each second with no cap."""
        watts, seconds = np.full((len(self.seconds), self.gpus), float(IDLE)), np.array(self.seconds)
        for job, demand in self.jobs.items():
            running = (job.start <= seconds) & (seconds < job.end)
            watts[np.ix_(np.flatnonzero(running), np.array(job.gpus))] = demand.watts[running]
        return watts


def window(jobs: Iterable[Job], nodes: int, start: int, measured: int = MEASURED, warm_up: int = WARM_UP) -> Window:
    seconds = range(start - warm_up, start + measured)
    present = [job for job in jobs if job.start < seconds.stop and job.end > seconds.start]
    return Window(nodes, seconds, warm_up, {job: demand_of(job, np.array(seconds)) for job in present})


def mixed_cluster(starts: Sequence[int] = MIXED_STARTS, measured: int = MEASURED) -> list[Window]:
    """A week of training jobs, beside an inference service that keeps its nodes."""
    nodes = TRAINING_NODES + INFERENCE_NODES
    service = Job("inference", INFERENCE, tuple(range(TRAINING_NODES * GPUS_A_NODE, nodes * GPUS_A_NODE)), 0, WEEK)
    jobs = [service, *schedule(traces.submissions(), TRAINING_NODES)]
    return [window(jobs, nodes, start, measured) for start in starts]


def full_of_training() -> list[Window]:
    """One job on every node: the recorded GPT-3 run, played once."""
    job = Job("gpt3", PRETRAINING, tuple(range(RECORDED_NODES * GPUS_A_NODE)), 0, WEEK)
    return [window([job], RECORDED_NODES, RECORDED_SECONDS, RECORDED_SECONDS)]


def busy_share(jobs: Iterable[Job], nodes: int, seconds: range) -> float:
    """The share of so many nodes' GPUs that these jobs hold, on average."""
    held = sum(len(job.gpus) * len(range(max(job.start, seconds.start), min(job.end, seconds.stop))) for job in jobs)
    return held / (nodes * GPUS_A_NODE * len(seconds))
