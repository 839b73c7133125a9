"""Run the conformance suite on hwmon files in a temporary folder."""

import errno
import io
import threading
from pathlib import Path

import pytest

from reconciler.drivers.conformance import DriverConformance, FakeMeter, FakeNode, MeterConformance

REAL_OPEN = Path.open


class FaultyFiles:
    """Plain files neither hang nor refuse, so this plays the kernel's part when one of them is opened."""

    def __init__(self, folder, monkeypatch):
        self.folder, self.fault, self.healed = folder, None, threading.Event()
        monkeypatch.setattr(Path, "open", lambda path, *arguments, **options: self.open(path, *arguments, **options))

    def open(self, path, mode="r", *arguments, **options):
        fault, writing = self.fault if path.is_relative_to(self.folder) else None, mode != "r"
        if fault == "unreachable":
            raise OSError(errno.ENODEV, "No such device")
        if fault == "hang" or (fault == "hang-first-gpu" and writing and path.parent.name == "hwmon0"):
            self.healed.wait()
        if fault == "refuse" and writing:
            raise PermissionError(errno.EACCES, "Permission denied")
        if fault == "ignore" and writing:
            return io.StringIO()
        return REAL_OPEN(path, mode, *arguments, **options)

    def make_unreachable(self):
        self.fault = "unreachable"

    def hang(self):
        self.fault = "hang"

    def heal(self):
        self.fault = None
        self.healed.set()


class FakeGpus(FaultyFiles, FakeNode):
    def add_gpu(self, number):
        gpu = self.folder / f"hwmon{number}"
        (gpu / "device").mkdir(parents=True)
        (gpu / "device/unique_id").write_text(f"gpu-{number}\n")
        for name, watts in {"cap": 700, "cap_min": 200, "cap_max": 700, "cap_default": 700, "average": 90}.items():
            (gpu / f"power1_{name}").write_text(f"{watts}000000\n")

    def settings(self, timeout):
        return {"type": "hwmon", "folder": str(self.folder), "timeout": timeout}

    def caps(self):
        caps = []
        for path in sorted(self.folder.glob("*/power1_cap")):
            with REAL_OPEN(path) as file:
                caps.append(int(file.read()) // 1_000_000)
        return caps

    def hang_writes_to_first_gpu(self):
        self.fault = "hang-first-gpu"

    def refuse_writes(self):
        self.fault = "refuse"

    def ignore_writes(self):
        self.fault = "ignore"


class FakeSensor(FaultyFiles, FakeMeter):
    def settings(self, timeout):
        return {"type": "hwmon", "file": str(self.folder / "power1_average"), "timeout": timeout}

    def set_watts(self, watts):
        (self.folder / "power1_average").write_text(f"{watts}000000\n")

    def lose_reading(self):
        (self.folder / "power1_average").write_text("N/A\n")


class TestHwmonDriver(DriverConformance):
    @pytest.fixture
    def fake_node(self, tmp_path, monkeypatch):
        node = FakeGpus(tmp_path, monkeypatch)
        for number in range(4):
            node.add_gpu(number)
        return node


class TestHwmonMeter(MeterConformance):
    @pytest.fixture
    def fake_meter(self, tmp_path, monkeypatch):
        return FakeSensor(tmp_path, monkeypatch)
