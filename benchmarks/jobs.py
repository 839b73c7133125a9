"""Time `watch` from the binding of a job's pods until its caps are stored, while jobs come and go.

    python benchmarks/jobs.py [--nodes 256] [--rate 500] [--seconds 60] [--settle 2] [--latency 0.01]

The API server, etcd and `watch` are real, each a process of its own, and `watch` has the rights in deploy/. The BMCs
are simulated in this process, which also plays Kueue and the scheduler. The running jobs use all of the feed, so a new
one gets its watts from others, or from one that has just ended.
"""

import argparse
import json
import os
import random
import socket
import subprocess
import sys
import tempfile
import time
from bisect import bisect_right
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from statistics import median, quantiles
from typing import NamedTuple

# The simulated BMCs and the API server are started by the tests' own support code, which is not installed.
sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from aiohttp import web

from benchmarks.testbed import Failed, health, require, sleep_until, wait_until
from benchmarks.watch import GPUS, Watcher, as_yaml
from reconciler.simulation.bmc.options import StoredWrite
from reconciler.simulation.bmc.resources import locate
from tests.support.services.bmcs import BOX, Fleet, bmcs
from tests.support.services.kube_jobs import GPU, JobsKube

OVERHEAD, IDLE, FLOOR, TARGET = 1000, 200, 400, 700
PRIORITIES = {"research": 10, "teaching": 20, "borrower": 30}
NODES_OF_A_JOB = 1, 1, 1, 1, 1, 1, 1, 2
BUSY_SHARE, AFFORDED_CAP = 0.6, 550
"""This share of the nodes is busy on average, and the feed can give each of their GPUs this much."""
MOST_SECONDS_BESIDE_SETTLE = 2

Gpu = tuple[str, int]


class Cap(NamedTuple):
    at: float
    watts: int


class BoundJob(NamedTuple):
    nodes: list[str]
    bound_at: float
    """Just before the request that bound its last pod."""
    ended_at: float


class CapLog:
    """Each GPU's caps, as they arrived at its BMC and as they were stored."""

    def __init__(self, fleet: Fleet) -> None:
        self.arrived: dict[Gpu, list[Cap]] = defaultdict(list)
        self.stored: dict[Gpu, list[Cap]] = defaultdict(list)
        self._fleet = fleet
        fleet.simulator.before_answer, fleet.on_write = self._note_request, self._note_write

    def first_with_floor(self, gpu: Gpu, since: float) -> float:
        caps = [Cap(0, IDLE), *self.stored.get(gpu, ())]
        in_force = bisect_right(caps, Cap(since, 0)) - 1
        return next((max(cap.at, since) for cap in caps[in_force:] if cap.watts >= FLOOR), float("inf"))

    def peak(self, idle_load: int, lag: float) -> int:
        """The highest load, where a cap counts from when it arrives until `lag` after the next one is stored."""
        steps = []
        for gpu, stored in self.stored.items():
            ends = [cap.at + lag for cap in stored[1:]] + [float("inf")]
            starts = [max(cap.at for cap in self.arrived[gpu] if cap.at <= at and cap.watts == w) for at, w in stored]
            spans = list(zip(starts, ends, (cap.watts for cap in stored), strict=True))
            before = IDLE
            for moment in sorted({*starts, *ends[:-1]}):
                now = max(watts for start, end, watts in spans if start <= moment < end)
                steps.append((moment, now - before))
                before = now
        load = peak = idle_load
        for _, change in sorted(steps):
            load += change
            peak = max(peak, load)
        return peak

    async def _note_request(self, name: str, request: web.BaseRequest) -> None:
        if request.method == "PATCH" and (found := locate(self._fleet.hardware(name), request.path)):
            watts = json.loads(await request.read())["PowerLimitWatts"]["SetPoint"]
            self.arrived[name, found[1]].append(Cap(time.monotonic(), watts))

    def _note_write(self, write: StoredWrite) -> None:
        self.stored[write.node, write.number].append(Cap(time.monotonic(), write.after))


def config(fleet: Fleet, kubeconfig: str, limit: int, settle: float) -> str:
    names = list(fleet.simulator.bmcs)
    rules = [{"tenant": tenant, "priority": priority} for tenant, priority in PRIORITIES.items()]
    kueue = {"flavors": "h100", "context": "test", "kubeconfig": kubeconfig, "rules": rules}
    nodes = [{"names": name, "model": "box", "parents": "feed", "driver": fleet.driver(name)} for name in names]
    job = {"limits": {"gpu": {"target": TARGET, "floor": FLOOR}}, "dpm": {"strategy": "proportional"}}
    quota = {GPU: {"h100": len(names) * GPUS // len(PRIORITIES)}}
    return as_yaml(
        [
            ("Site", "campus", {"globalPolicyBundle": "job", "settle": settle, "kueue": kueue}),
            ("DeviceModel", "box", BOX),
            ("PolicyBundle", "idle", {"limits": {"gpu": {"target": IDLE}}}),
            ("PolicyBundle", "job", job),
            (
                "Topology",
                "hall",
                {"policyBundle": "idle", "elements": [{"name": "feed", "limit": limit}], "nodes": nodes},
            ),
            *(("Allocation", tenant, {"group": tenant, "resources": quota}) for tenant in PRIORITIES),
        ]
    )


@contextmanager
def adopted_and_watched(folder: Path) -> Iterator[Watcher]:
    command, site = [sys.executable, "-m", "reconciler"], [str(folder / "site"), "--state", str(folder / "state")]
    environment = os.environ | {"XDG_CACHE_HOME": str(folder / "cache")}
    applied = subprocess.run([*command, "apply", *site, "--yes", "--adopt"], env=environment, capture_output=True)
    require(applied.returncode == 0, f"`apply` exited {applied.returncode}: {applied.stderr.decode()}")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command += ["watch", *site, "--listen", str(port)]
    with (
        (folder / "watch.log").open("w") as log,
        subprocess.Popen(command, env=environment, stdout=log, stderr=log) as process,
    ):
        try:
            watcher = Watcher(process.pid, f"http://127.0.0.1:{port}")
            wait_until(lambda: health(watcher).get("healthy"), "`watch` to start", 0.2)
            yield watcher
            require(process.poll() is None, f"`watch` exited: {(folder / 'watch.log').read_text()[-2000:]}")
        finally:
            process.kill()


def play_jobs(kube: JobsKube, names: list[str], rate: float, seconds: float, lifetime: float) -> list[BoundJob]:
    """Jobs arrive at random, and each takes the nodes that have been free longest."""
    free, chance = deque(names), random.Random(0)

    def run(number: int, tenant: str, nodes: list[str], runs_for: float) -> BoundJob:
        job, pods = f"job{number}", [f"{tenant}/job{number}-{node}" for node in nodes]
        kube.workload(f"{tenant}/{job}", tenant)
        for pod in pods:
            kube.pod(pod, workload=job, gpus=GPUS)
        for pod, node in zip(pods, nodes, strict=True):
            bound_at = time.monotonic()
            kube.bind(pod, node)
        time.sleep(runs_for)
        ended_at = time.monotonic()
        for pod in pods:
            kube.finish(pod)
        free.extend(nodes)
        return BoundJob(nodes, bound_at, ended_at)

    began, running = time.monotonic(), []
    arrivals = sorted(chance.uniform(0, seconds) for _ in range(round(rate * seconds / 60)))
    with ThreadPoolExecutor(len(names)) as pool:
        for number, arrival in enumerate(arrivals):
            sleep_until(began + arrival)
            size, tenant = chance.choice(NODES_OF_A_JOB), chance.choice(list(PRIORITIES))
            require(len(free) >= size, "every node is busy, because the API server is behind")
            nodes = [free.popleft() for _ in range(size)]
            running.append(pool.submit(run, number, tenant, nodes, lifetime * chance.uniform(0.5, 1.5)))
    return [job.result() for job in running]


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def report(jobs: list[BoundJob], log: CapLog, idle_load: int, limit: int, settle: float) -> bool:
    def wait_of(job: BoundJob) -> float:
        gpus = ((node, number) for node in job.nodes for number in range(GPUS))
        return min(max(log.first_with_floor(gpu, job.bound_at) for gpu in gpus), job.ended_at) - job.bound_at

    waits = [wait_of(job) for job in jobs]
    unserved = sum(wait == job.ended_at - job.bound_at for wait, job in zip(waits, jobs, strict=True))
    bound, peak = MOST_SECONDS_BESIDE_SETTLE + settle, log.peak(idle_load, 0)
    print(f"{'seconds from binding to caps stored':40}{'median':>8}{'p99':>7}{'worst':>7}")
    p99 = quantiles(waits, n=100, method="inclusive")[98]
    print(f"  {f'{len(jobs):,} jobs':38}{median(waits):8.2f}{p99:7.2f}{max(waits):7.2f}")
    print(
        f"{sum(wait > bound for wait in waits)} took over {bound:g} s, and {waits.count(0)} found their caps in place"
    )
    print(f"{sum(map(len, log.stored.values())):,} writes; the load peaks at {peak:,} W of {limit:,} W\n")
    checks = [
        ("the slowest job has its caps after {:.2f} s", max(waits), bound),
        ("{} jobs ended without their caps", unserved, 0),
        ("the load passes the limit by {} W", max(peak - limit, 0), 0),
        ("with each lowering counted only after `settle`, by {} W", max(log.peak(idle_load, settle) - limit, 0), 0),
    ]
    for text, value, most in checks:
        print(f"{'met' if value <= most else 'MISSED'}: {text.format(value)}; at most {most:g}")
    return all(value <= most for _, value, most in checks)


def measure(folder: Path, nodes: int, rate: float, seconds: float, settle: float, latency: float) -> bool:
    names = [f"node{number:05}" for number in range(nodes)]
    idle_load, busy = nodes * (OVERHEAD + GPUS * IDLE), round(nodes * BUSY_SHARE)
    limit = idle_load + busy * GPUS * (AFFORDED_CAP - IDLE)
    lifetime = busy / (rate / 60 * sum(NODES_OF_A_JOB) / len(NODES_OF_A_JOB))
    print(f"{nodes:,} nodes of {GPUS} GPUs, {latency * 1000:g} ms a request, settle {settle:g} s")
    print(f"{rate:g} jobs a minute for {seconds:g} s, each about {lifetime:.0f} s long\n", flush=True)
    (folder / "site").mkdir()
    with JobsKube(folder) as kube, bmcs(names, latency=latency, log_size=1) as fleet:
        kube.install()
        for name in names:
            fleet.set_caps(name, IDLE)
        kubeconfig = kube.reconciler_kubeconfig(folder / "kubeconfig")
        (folder / "site/site.yaml").write_text(config(fleet, kubeconfig, limit, settle))
        with adopted_and_watched(folder) as watcher:
            log, began, used = CapLog(fleet), time.monotonic(), cpu_seconds(watcher.pid)
            jobs = play_jobs(kube, names, rate, seconds, lifetime)
            wait_until(lambda: all(set(caps) == {IDLE} for caps in fleet.caps().values()), "every node to be idle", 0.5)
            share = (cpu_seconds(watcher.pid) - used) / (time.monotonic() - began)
            passes = watcher.metric("passes_total")
            print(
                f"`watch` made {passes:.0f} passes with {share:.0%} of a core, and holds {watcher.megabytes():.0f} MiB"
            )
    return report(jobs, log, idle_load, limit, settle)


def main(arguments: Sequence[str] = ()) -> int:
    parser = argparse.ArgumentParser(description="Measure how soon a job on Kubernetes has its caps.")
    parser.add_argument("--nodes", type=int, default=256)
    parser.add_argument("--rate", type=float, default=500, help="jobs a minute")
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--settle", type=float, default=2)
    parser.add_argument("--latency", type=float, default=0.01, help="seconds that a BMC takes for each request")
    asked = parser.parse_args(arguments)
    with tempfile.TemporaryDirectory() as folder:
        try:
            return 0 if measure(Path(folder), **vars(asked)) else 1
        except Failed as failure:
            sys.exit(f"FAILED: {failure}")


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
