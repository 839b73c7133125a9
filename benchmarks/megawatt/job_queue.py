"""Start submitted jobs on a cluster's GPUs, first come first served."""

import heapq
from collections.abc import Iterable

from .cluster import FINE_TUNING, GPUS_A_NODE, PRETRAINING, Job
from .traces import Submission


def schedule(submissions: Iterable[Submission], nodes: int) -> list[Job]:
    """No job overtakes another, and each runs for its recorded time."""
    free, now = set(range(nodes * GPUS_A_NODE)), 0
    running: list[tuple[int, tuple[int, ...]]] = []
    jobs = []
    for submission in submissions:
        now = max(now, submission.second)
        while True:
            while running and running[0][0] <= now:
                free.update(heapq.heappop(running)[1])
            if gpus := _place(submission.gpus, free, nodes):
                break
            now = running[0][0]
        free.difference_update(gpus)
        heapq.heappush(running, (now + submission.duration, gpus))
        band = PRETRAINING if len(gpus) > GPUS_A_NODE else FINE_TUNING
        jobs.append(Job(f"job{submission.number:04}", band, gpus, now, now + submission.duration))
    return jobs


def _place(count: int, free: set[int], nodes: int) -> tuple[int, ...]:
    """Whole nodes for a large job, and the fullest node with room for a small one. Empty if it does not fit."""
    by_node = [sorted(free.intersection(range(n * GPUS_A_NODE, (n + 1) * GPUS_A_NODE))) for n in range(nodes)]
    roomy = sorted((gpus for gpus in by_node if len(gpus) >= min(count, GPUS_A_NODE)), key=len)
    chosen = tuple(gpu for gpus in roomy for gpu in gpus)[:count]
    return chosen if len(chosen) == count else ()
