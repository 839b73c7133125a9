"""A machine of made-up H200s, behind the stand-in libnvidia-ml.so.1.

gpus = StandIn(tmp_path / "gpus")
run("apply", config, "--yes", env=gpus.env)
assert gpus.caps == [500] * 8
"""

import json
import time
from pathlib import Path

from tests.support.needs import ROOT, program
from tests.support.services.nvml_guard import build

RECORDED = json.loads((ROOT / "tests/data/h200/nvml-readings.json").read_text())["calls"]
FAULTS = {
    None, "lost", "crash", "hang", "hang-read", "hang-write", "hang-after-write",
    "no-permission", "write-fails", "write-ignored", "write-lands-but-fails",
}  # fmt: skip


def recorded(call):
    return RECORDED[f"nvmlDevice{call}"]["result"]


class StandIn:
    """GPUs are numbered as they were made, whatever `renumber` does to NVML's indexes.

    `variant` is `full`, `old` (no UpdateProfiles_v1) or `bare` (only the limit and the UUID). `profiles` is the
    mask of supported workload profiles, as on Blackwell.
    """

    def __init__(self, folder, count=8, *, variant="full", profiles=None):
        program("cc")
        self.folder = Path(folder)
        self.env = {"LD_LIBRARY_PATH": str(build(variant)), "NVML_STAND_IN": str(folder)}
        self.uuids = [f"GPU-00000000-0000-0000-0000-{gpu:012d}" for gpu in range(count)]
        self.folder.mkdir(parents=True)
        minimum, maximum = recorded("GetPowerManagementLimitConstraints")
        for gpu, uuid in enumerate(self.uuids):
            (self.folder / str(gpu)).mkdir()
            self.set(
                gpu,
                uuid=uuid,
                name=recorded("GetName"),
                limit=recorded("GetPowerManagementLimit"),
                default=recorded("GetPowerManagementDefaultLimit"),
                minimum=minimum,
                maximum=maximum,
                draw=recorded("GetPowerUsage"),
                persistence=recorded("GetPersistenceMode"),
                supported=profiles,
                profiles=0,
            )
        self.set(None, count=count)
        self.renumber(range(count))

    def set(self, gpu, **values):
        """Change what a GPU, or with None the machine, answers. Power is in milliwatts; None is NotSupported.

        `ceiling` is a limit enforced from elsewhere, and `persistence=0` turns persistence mode off.
        """
        folder = self.folder if gpu is None else self.folder / str(gpu)
        for name, value in values.items():
            if value is None:
                (folder / name).unlink(missing_ok=True)
            else:
                (folder / ".draft").write_text(str(value))
                (folder / ".draft").replace(folder / name)

    def fault(self, fault, *gpus):
        """Give these GPUs, or all, a fault; None lifts it."""
        assert fault in FAULTS
        for gpu in gpus or range(len(self.uuids)):
            self.set(gpu, fault=fault)

    def renumber(self, order):
        """NVML's index i becomes GPU `order[i]`."""
        self.set(None, order=" ".join(map(str, order)))

    @property
    def caps(self):
        """In watts."""
        return [value / 1000 for value in self._values("limit")]

    @property
    def profiles(self):
        return self._values("profiles")

    @property
    def writes(self):
        """Every cap that landed, in order, as (GPU, watts)."""
        return [(int(gpu), int(value) / 1000) for gpu, name, value in self.log("writes") if name == "limit"]

    @property
    def hung(self):
        """The processes that have entered a call that hangs."""
        return [int(pid) for pid, _, _ in self.log("hung")]

    def log(self, name):
        file = self.folder / name
        return [line.split() for line in file.read_text().splitlines()] if file.exists() else []

    def _values(self, name):
        return [int((self.folder / str(gpu) / name).read_text()) for gpu in range(len(self.uuids))]


def running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def eventually(condition, seconds=10):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.01)
    return bool(condition())
