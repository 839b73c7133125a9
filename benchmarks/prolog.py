"""Time `reconciler slurm prolog` as slurmctld runs it, on a large and busy site, beside a `watch` and alone.

    python benchmarks/prolog.py [--nodes 12500] [--rounds 7]

The nodes are simulated, so no time goes to a BMC or to `settle`. Jobs of four nodes fill three quarters of the site,
and each prolog must take power from some of them. Each figure is the median of the rounds.
"""

import argparse
import compileall
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from statistics import median
from typing import NamedTuple

import sites

import reconciler
from reconciler.model.inbox import SyncJobs
from reconciler.model.jobs import Job
from reconciler.state.open import open_store

RECONCILER = str(Path(sys.executable).with_name("reconciler"))
MOST_SECONDS, NODES_A_JOB, BUSY_SHARE = 0.5, 4, 0.75
SECONDS_BETWEEN_JOBS = 1
# A busy node draws 6,600 W at its request and an idle one 2,600 W, so this much for each forces throttling.
FEED_WATTS_A_NODE = 5_000
# The jobs are made up, so no real Slurm may be asked about them.
SETTINGS = """\
  slurm:
    squeue: /bin/false
    rules:
      - {partition: urgent, policyBundle: flex, priority: 10}
      - {policyBundle: flex, priority: 50}
"""


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float


def nodes_of(job: int) -> tuple[str, ...]:
    return tuple(f"node{job * NODES_A_JOB + offset:05}" for offset in range(NODES_A_JOB))


def prepare(folder: Path, nodes: int) -> int:
    """Apply a site with its jobs running. Returns how many there are."""
    sites.write_site(folder, nodes, feed_watts_a_node=FEED_WATTS_A_NODE)
    (folder / "groups.yaml").unlink()
    (folder / "site.yaml").write_text(sites.document("Site", "site", SETTINGS))
    count, now = int(nodes * BUSY_SHARE) // NODES_A_JOB, datetime.now(UTC)
    jobs = {str(job): Job(nodes_of(job), "batch", "lab", "normal", "train", now) for job in range(count)}
    with closing(open_store(str(folder / ".reconciler"))) as store:
        store.post("running", SyncJobs(jobs, {}))
    subprocess.run([RECONCILER, "apply", folder, "--yes"], check=True, capture_output=True)
    return count


def prolog(folder: Path, job: int) -> Cost:
    facts = {"ID": str(job), "NODELIST": ",".join(nodes_of(job)), "PARTITION": "urgent", "ACCOUNT": "lab"}
    environment = {f"SLURM_JOB_{name}": value for name, value in facts.items()}
    began = time.perf_counter()
    with subprocess.Popen([RECONCILER, "slurm", "prolog", folder], env=environment, stdout=subprocess.PIPE) as process:
        printed = process.stdout.read().decode() if process.stdout else ""
        # Where a child's peak is lower than its parent's, Linux reports the parent's. So this process stays small.
        _, _, usage = os.wait4(process.pid, 0)
        process.returncode = 0
    if "is active" not in printed:
        sys.exit(f"job {job} did not get its power")
    return Cost(time.perf_counter() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def measure(folder: Path, jobs: range) -> Cost:
    costs = []
    for job in jobs:
        time.sleep(SECONDS_BETWEEN_JOBS)
        costs.append(prolog(folder, job))
    return Cost(*map(median, zip(*costs, strict=True)))


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


@contextmanager
def watching(folder: Path) -> Iterator[int]:
    """Gives the pid of a watcher that has made its first pass."""
    log = folder / ".log"
    with log.open("w") as output:
        watch = subprocess.Popen([RECONCILER, "watch", folder, "--interval", "1h"], stdout=output, stderr=output)
    try:
        before = -1.0
        while (used := cpu_seconds(watch.pid)) - before > 0.25:
            if watch.poll() is not None:
                sys.exit(log.read_text())
            before = used
            time.sleep(2)
        yield watch.pid
    finally:
        watch.terminate()
        watch.wait()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=12_500)
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    compileall.compile_dir(Path(reconciler.__file__).parent, quiet=1)  # As pip does when it installs.
    with tempfile.TemporaryDirectory() as scratch:
        folder, rounds = Path(scratch), arguments.rounds
        running = prepare(folder, arguments.nodes)
        alone = measure(folder, range(running, running + rounds))
        with watching(folder) as pid:
            before = cpu_seconds(pid)
            beside = measure(folder, range(running + rounds, running + 2 * rounds))
            of_watch = (cpu_seconds(pid) - before) / rounds
    print(f"A prolog on {arguments.nodes:,} nodes that run {running:,} jobs; the bound is {MOST_SECONDS} s")
    for name, cost in (("Beside watch", beside), ("Alone", alone)):
        verdict = "ok" if cost.seconds < MOST_SECONDS else "MISSED"
        print(f"{name:<13}{cost.seconds:5.2f} s  {cost.cpu_seconds:5.2f} s of CPU  {cost.megabytes:4.0f} MB  {verdict}")
    print(f"watch used {of_watch:.2f} s of CPU for each job, with the idle second before it")
    return int(beside.seconds >= MOST_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
