"""Find the services and data that some tests need, or skip them with the reason."""

import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


def missing(reason):
    """Skip for want of a service; under .ci/run, which installs them all, fail."""
    if os.environ.get("RECONCILER_TEST_NO_SKIP"):
        pytest.fail(reason)
    pytest.skip(reason)


def program(name, *folders):
    path = os.pathsep.join([os.environ["PATH"], str(ROOT / ".tools/bin"), "/usr/sbin", *map(str, folders)])
    return shutil.which(name, path=path) or missing(f"{name} is not installed")


def shared_data(name):
    """Other people's recordings, which are not part of this repository."""
    path = ROOT.parent / "shared/data" / name
    if not path.exists():
        pytest.skip(f"../shared/data/{name} is absent")
    return path
