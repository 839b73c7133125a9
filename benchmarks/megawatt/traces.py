"""Read the published traces, which are other people's work and stay outside the repository."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from reconciler.model.layout import Floats

DATA = Path(__file__).resolve().parents[3] / "shared/data"
JOBS, TRAINING, INFERENCE = FOLDERS = ("microsoft-itp-jobs", "mlperf-h100-training", "azure-llm-2023")
SECONDS_A_NODE_READING = 2


class Submission(NamedTuple):
    number: int
    second: int
    gpus: int
    duration: int


def submissions() -> list[Submission]:
    """A week of jobs, in order of arrival."""
    return [Submission(*row) for row in _table(JOBS, "cluster04-week").astype(int).tolist()]


@cache
def node_watts(run: str) -> Floats:
    """A training run's draw: a row for each second, and a column for each node."""
    rows = _table(TRAINING, run)
    readings = rows[np.lexsort((rows[:, 1], rows[:, 0])), 2].reshape(-1, len(np.unique(rows[:, 1])))
    return np.repeat(readings, SECONDS_A_NODE_READING, axis=0)


@cache
def tokens_a_second() -> Floats:
    """Prompt and output tokens of both inference services together."""
    rows = np.concatenate([_table(INFERENCE, "conversation"), _table(INFERENCE, "code")])
    return np.bincount(rows[:, 0].astype(int), rows[:, 2] + rows[:, 3]).astype(float)


def _table(folder: str, name: str) -> Floats:
    return np.loadtxt(DATA / folder / f"{name}.csv", delimiter=",", skiprows=1)
