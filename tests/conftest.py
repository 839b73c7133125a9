"""No test may reach a real GPU, so the guard goes up before any test is even imported."""

import os
import shutil

from tests.support.services import nvml_guard


def pytest_configure(config):
    os.environ["RECONCILER_NO_CACHE"] = "1"
    if folder := nvml_guard.install():
        config.add_cleanup(lambda: shutil.rmtree(folder))
