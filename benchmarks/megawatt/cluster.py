"""The hardware, and the priority bands with their floors and curves. These are fixed: never tune them."""

from typing import NamedTuple

GPUS_A_NODE = 8
MINIMUM, MAXIMUM = 200, 700
"""An H100's range of caps."""
OVERHEAD = 4600
"""What a DGX H100's rating of 10.2 kW leaves beside its GPUs' maximum."""
TRAINING_NODES, INFERENCE_NODES = 72, 24


class Band(NamedTuple):
    name: str
    priority: int
    curve: str
    max_slowdown: int
    """In percent. It sets the floor."""

    @property
    def synchronous(self) -> bool:
        return self.curve == "training"


INFERENCE = Band("inference", 0, "inference", 10)
PRETRAINING = Band("pretraining", 1, "training", 15)
FINE_TUNING = Band("fine-tuning", 2, "training", 20)
BANDS = (INFERENCE, PRETRAINING, FINE_TUNING)


class Job(NamedTuple):
    name: str
    band: Band
    gpus: tuple[int, ...]
    """Numbered across the cluster, node by node."""
    start: int
    end: int
