"""The two draw models: what a job's GPUs would draw with no cap. These are fixed: never tune them."""

from functools import cache
from typing import NamedTuple

import numpy as np

from reconciler.model.layout import Floats, Ints

from . import traces
from .cluster import FINE_TUNING, GPUS_A_NODE, MAXIMUM, PRETRAINING, Job

IDLE = 125
"""Watts, as in this project's recording of an H200."""
MEASURED_OVERHEAD = 1776
"""What the highest node reading, 7,376 W, leaves beside eight GPUs at their maximum."""
RUNS = {PRETRAINING: "gpt3-64-nodes", FINE_TUNING: "llama2-lora-8-nodes"}
REQUEST_SECONDS = 10
"""The time over which a request's tokens are spread."""
FULL_LOAD_PERCENTILE = 99


class Demand(NamedTuple):
    """A job's, with a row for each second."""

    watts: Floats
    """A column for each GPU."""
    work: Floats
    """The GPU-seconds of work that the job does with no cap. Zero while it is not running."""


def demand_of(job: Job, seconds: Ints) -> Demand:
    running = (job.start <= seconds) & (seconds < job.end)
    if job.band.synchronous:
        return Demand(_training_watts(job, seconds), running.astype(float) * len(job.gpus))
    load = _inference_load().take(seconds, mode="wrap")
    watts = IDLE + (MAXIMUM - IDLE) * load
    return Demand(np.repeat(watts[:, None], len(job.gpus), axis=1), running * load * len(job.gpus))


def _training_watts(job: Job, seconds: Ints) -> Floats:
    """Each node plays a recorded node of one run, all from the job's start, so that they peak together."""
    recorded = traces.node_watts(RUNS[job.band])
    nodes = recorded.take(seconds - job.start, axis=0, mode="wrap")
    gpus = nodes.take(np.array(job.gpus) // GPUS_A_NODE, axis=1, mode="wrap")
    watts: Floats = np.clip((gpus - MEASURED_OVERHEAD) / GPUS_A_NODE, IDLE, MAXIMUM)
    return watts


@cache
def _inference_load() -> Floats:
    tokens = np.convolve(traces.tokens_a_second(), np.ones(REQUEST_SECONDS), mode="valid")
    load: Floats = np.minimum(tokens / np.percentile(tokens, FULL_LOAD_PERCENTILE), 1)
    return load
