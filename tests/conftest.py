"""No test may reach a real GPU, so the guard goes up before any test is even imported."""

import os
import shutil

from tests.support.services import nvml_guard


def pytest_configure(config):
    os.environ["RECONCILER_NO_CACHE"] = "1"
    # A site with `slurm` settings runs squeue, which must not find this machine's cluster or look in DNS.
    os.environ["SLURM_CONF"] = os.devnull
    if folder := nvml_guard.install():
        config.add_cleanup(lambda: shutil.rmtree(folder))
