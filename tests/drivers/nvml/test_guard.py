"""No test can reach a real GPU. The machine's own library is played by a copy of the stand-in."""

import ctypes
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.needs import ROOT, program
from tests.support.services.nvml import StandIn
from tests.support.services.nvml_calls import node, read
from tests.support.services.nvml_guard import FOLDER, LIBRARY, build
from tests.support.services.sshd import Sshd

WHICH = f"""
import ctypes
try:
    ctypes.CDLL("{LIBRARY}")
    print(*{{line.split()[-1] for line in open("/proc/self/maps") if "{LIBRARY}" in line}})
except OSError:
    print("nothing")
"""


@pytest.fixture
def installed(tmp_path):
    """A folder with the library that a machine with GPUs would have."""
    program("cc")
    (tmp_path / "lib").mkdir()
    shutil.copy(build() / LIBRARY, tmp_path / "lib")
    return str(tmp_path / "lib")


def output(*arguments, **options):
    return subprocess.check_output(arguments, text=True, **options).strip()


def test_this_process_resolves_to_the_stand_in(installed):
    ctypes.CDLL(LIBRARY)
    loaded = {line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines() if LIBRARY in line}
    assert loaded == {str(build() / LIBRARY)}
    assert "driver is not loaded" in read().error


def test_so_does_every_child_whatever_its_environment(installed):
    for env in (None, {}, {"LD_LIBRARY_PATH": installed}):
        assert output(sys.executable, "-c", WHICH, env=env) == str(build() / LIBRARY)
    assert output("sudo", "-n", sys.executable, "-c", WHICH, env={}) == str(build() / LIBRARY)


def test_without_a_compiler_it_resolves_to_nothing(installed, tmp_path):
    script = (
        "import os, shutil, subprocess, sys; from tests.support.services import nvml_guard as guard\n"
        f"del os.environ[{FOLDER!r}]; os.environ.update(PATH={installed!r}, LD_LIBRARY_PATH={installed!r})\n"
        f"guard.install(); subprocess.run([sys.executable, '-c', {WHICH!r}]); print(sys.modules['pynvml'])"
    )
    assert output(sys.executable, "-c", script, cwd=ROOT, env=os.environ | {"TMPDIR": str(tmp_path)}) == "nothing\nNone"


def test_the_ssh_side_is_guarded_too(installed, tmp_path, monkeypatch):
    gpus = StandIn(tmp_path / "gpus", 1)
    with Sshd(tmp_path / "ssh") as server:
        monkeypatch.setenv("HOME", str(server.home))
        monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
        (tmp_path / "which.py").write_text(WHICH)
        server.serve(
            gpus.env | {"LD_LIBRARY_PATH": installed}, f"sudo -n python3 {tmp_path}/which.py > {tmp_path}/which"
        )
        assert read(node(host="{node}", sudo=True)).gpus[0].id == "GPU-00000000-0000-0000-0000-000000000000"
    assert (tmp_path / "which").read_text().strip() == str(build() / LIBRARY)
