"""Time `watch` from a push to its first write, and see that it stays quiet when idle and does not grow.

    python benchmarks/watch.py [--nodes 1024] [--rounds 3] [--passes 1000]

The simulator and the watcher are each a process of their own. The clock starts when the remote has the commit, so it
also counts the wait for the next poll and the fetch. Memory is read from /proc, so this needs Linux.
"""

import argparse
import asyncio
import json
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import NamedTuple

GPUS, RACK = 8, 16
LATENCY, POLL = 0.1, 0.1
MOST_SECONDS, MOST_GROWTH = 1, 0.05


class Counts(NamedTuple):
    requests: int
    writes: int
    first_write: float | None
    """On the monotonic clock, which the processes of one machine share."""


async def serve(count: int) -> None:
    """The simulator's process. It answers each line with its Counts, and starts them again if the line is not blank."""
    from reconciler.model.documents.device import DeviceModelSpec
    from reconciler.simulation.bmc.options import BmcOptions
    from reconciler.simulation.bmc.server import Simulator

    model = DeviceModelSpec.model_validate({"flavor": "h100", "gpus": {"count": GPUS, "min": 200, "max": 700}})
    names, times = [f"node{number:05}" for number in range(count)], list[float]()
    async with Simulator(dict.fromkeys(names, model), BmcOptions(latency=LATENCY)) as simulator:
        simulator.on_write = lambda _: times.append(time.monotonic())
        print(json.dumps(simulator.urls), flush=True)
        while line := await asyncio.to_thread(sys.stdin.readline):
            print(json.dumps([len(simulator.requests), len(times), min(times, default=None)]), flush=True)
            if line.strip():
                simulator.requests.clear()
                times.clear()


def wait_until(condition: Callable[[], object], every: float = 0.05) -> None:
    deadline = time.monotonic() + 300
    while not condition():
        if time.monotonic() > deadline:
            sys.exit("the watcher has made no progress for five minutes")
        time.sleep(every)


def git(work_tree: Path, *arguments: str) -> None:
    who = "-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.com", "-c", "commit.gpgSign=false"
    subprocess.run(["git", *who, *arguments], cwd=work_tree, check=True, capture_output=True)


@dataclass
class Watcher:
    pid: int
    url: str

    def metric(self, name: str) -> float:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{self.url}/metrics") as reply:
            lines = reply.read().decode().splitlines()
        return next(float(line.split()[1]) for line in lines if line.startswith(f"reconciler_{name} "))

    def wait_for_passes(self, count: int) -> None:
        goal = self.metric("passes_total") + count
        wait_until(lambda: self.metric("passes_total") >= goal, every=0.25)

    def megabytes(self) -> float:
        return int(Path(f"/proc/{self.pid}/status").read_text().partition("VmRSS:")[2].split()[0]) / 1024


@dataclass
class Bench:
    folder: Path
    simulator: "subprocess.Popen[str]"
    urls: dict[str, str]

    def counts(self, *, restart: bool = False) -> Counts:
        assert self.simulator.stdin and self.simulator.stdout
        print("restart" * restart, file=self.simulator.stdin, flush=True)
        return Counts(*json.loads(self.simulator.stdout.readline()))

    def git(self, *arguments: str) -> None:
        git(self.folder / "work", *arguments)

    def command(self, *arguments: str) -> list[str]:
        return [sys.executable, "-m", "reconciler", *arguments, "--state", str(self.folder / "state"), "-o", "json"]

    def run(self, *arguments: str) -> str:
        return subprocess.run(self.command(*arguments), check=True, capture_output=True, text=True).stdout

    def start(self) -> None:
        (self.folder / "work").mkdir()
        self.git("init")
        self.git("init", "--bare", "../remote.git")
        (self.folder / "work/site.yaml").write_text(_config(self.urls))
        self.commit(700, 700)
        self.push()
        self.run("apply", str(self.folder / "work"), "--yes", "--adopt")

    def commit(self, first_rack: int, others: int) -> None:
        bundles = [
            ("PolicyBundle", name, {"limits": {"gpu": {"target": watts}}, "dpm": {"strategy": "proportional"}})
            for name, watts in (("first", first_rack), ("others", others))
        ]
        (self.folder / "work/bundles.yaml").write_text(as_yaml(bundles))
        self.git("add", "--all")
        self.git("commit", "--message", "Change the caps")

    def push(self) -> float:
        self.git("push", "../remote.git", "HEAD:refs/heads/main")
        return time.monotonic()

    @contextmanager
    def watching(self, interval: float) -> Iterator[Watcher]:
        log = self.folder / "log"
        options = "--interval", str(interval), "--poll", str(POLL), "--listen", "0"
        command = self.command("watch", "--repo", str(self.folder / "remote.git"), *options)
        with log.open("w") as output, subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=output) as process:
            try:
                wait_until(lambda: "\n" in log.read_text())
                yield Watcher(process.pid, json.loads(log.read_text().partition("\n")[0])["url"])
            finally:
                process.terminate()

    def time_commit(self, watcher: Watcher, watts: int, *, sweeping: bool) -> float:
        """Every GPU is lowered."""
        gpus, written = GPUS * len(self.urls), watcher.metric("writes_total")
        passes = watcher.metric("passes_total")
        self.commit(watts, watts)
        self.counts(restart=True)
        if sweeping:
            wait_until(lambda: self.counts().requests > len(self.urls) / 2)
        pushed = self.push()
        wait_until(lambda: self.counts().writes >= gpus)
        wait_until(lambda: watcher.metric("writes_total") >= written + gpus)
        wait_until(lambda: watcher.metric("passes_total") > passes)
        return (self.counts().first_write or pushed) - pushed


def as_yaml(specs: Sequence[tuple[str, str, object]]) -> str:
    return "\n---\n".join(
        json.dumps({"apiVersion": "reconciler/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}, indent=1)
        for kind, name, spec in specs
    )


def _config(urls: dict[str, str]) -> str:
    names = list(urls)
    racks = {f"rack{start // RACK}": names[start : start + RACK] for start in range(0, len(names), RACK)}
    nodes = [
        {"names": name, "model": "dgx-h100", "parents": rack, "driver": {"type": "redfish", "url": urls[name]}}
        for rack, members in racks.items()
        for name in members
    ]
    elements = [{"name": rack, "limit": "170kW"} for rack in racks]
    groups = [
        ("ResourceGroup", rack, {"members": members, "policyBundle": "first" if rack == "rack0" else "others"})
        for rack, members in racks.items()
    ]
    return as_yaml([("Topology", "hall", {"policyBundle": "none", "elements": elements, "nodes": nodes}), *groups])


def reaction(bench: Bench, rounds: int) -> tuple[list[float], list[float]]:
    """Seconds to the first write: with no sweep under way, and with one."""
    caps = iter(range(695, 400, -5))
    with bench.watching(3600) as watcher:
        watcher.wait_for_passes(1)
        time.sleep(2)
        quiet = [bench.time_commit(watcher, next(caps), sweeping=False) for _ in range(rounds)]
    sweeping = []
    with bench.watching(10) as watcher:
        for _ in range(rounds):
            watcher.wait_for_passes(1)
            time.sleep(1)
            sweeping.append(bench.time_commit(watcher, next(caps), sweeping=True))
    return quiet, sweeping


def endurance(bench: Bench, passes: int) -> tuple[tuple[int, int], list[float]]:
    """What a tenth of the passes write when idle, and the memory after each tenth, with a commit between them.

    The interval is shorter than a sweep, so the BMCs are read without a break and each pass takes what has come in.
    """

    def recorded() -> int:
        return len(json.loads(bench.run("history", "--limit", "1000"))["passes"])

    bench.commit(600, 600)
    bench.push()
    with bench.watching(0.05) as watcher:
        wait_until(lambda: watcher.metric("writes_total") >= GPUS * len(bench.urls))
        watcher.wait_for_passes(2)  # Writes are counted as they land, before their pass is in the history.
        before = recorded()
        bench.counts(restart=True)
        watcher.wait_for_passes(passes // 10)
        idle, memory = (bench.counts().writes, recorded() - before), [watcher.megabytes()]
        for tenth in range(1, 10):
            bench.commit(600 - 10 * tenth, 600)
            bench.push()
            watcher.wait_for_passes(passes // 10)
            memory.append(watcher.megabytes())
    return idle, memory


def report(quiet: list[float], sweeping: list[float], idle: tuple[int, int], memory: list[float]) -> bool:
    print(f"{'seconds from a push to the first write':42}{'least':>7}{'median':>8}{'most':>7}")
    for name, seconds in (("between sweeps", quiet), ("during a sweep", sweeping)):
        print(f"  {name:40}{min(seconds):7.2f}{median(seconds):8.2f}{max(seconds):7.2f}")
    print("\nMiB resident after each tenth of the passes: " + " ".join(f"{found:.0f}" for found in memory) + "\n")
    checks = [
        ("the first write comes {:.2f} s after a push", max(median(quiet), median(sweeping)), MOST_SECONDS),
        (
            "memory grows by {:.3f} of itself from the first half to the second",
            max(memory[5:]) / max(memory[:5]) - 1,
            MOST_GROWTH,
        ),
        ("idle passes make {} writes", idle[0], 0),
        ("idle passes add {} records to the history", idle[1], 0),
    ]
    for text, value, most in checks:
        print(f"{'met' if value <= most else 'MISSED'}: {text.format(value)}; at most {most:g}")
    return all(value <= most for _, value, most in checks)


def main(arguments: Sequence[str] = ()) -> int:
    parser = argparse.ArgumentParser(description="Measure how fast watch reacts, and what it costs to keep running.")
    parser.add_argument("--nodes", type=int, default=1024)
    parser.add_argument("--rounds", type=int, default=3, choices=range(1, 10), metavar="1-9")
    parser.add_argument("--passes", type=int, default=1000)
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    asked = parser.parse_args(arguments)
    if asked.serve:
        asyncio.run(serve(asked.nodes))
        return 0
    print(
        f"{asked.nodes:,} nodes of {GPUS} GPUs, {LATENCY * 1000:g} ms a request, {asked.passes:,} passes\n", flush=True
    )
    command = [sys.executable, __file__, "--serve", "--nodes", str(asked.nodes)]
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as simulator,
    ):
        assert simulator.stdout
        bench = Bench(Path(folder), simulator, json.loads(simulator.stdout.readline()))
        bench.start()
        return 0 if report(*reaction(bench, asked.rounds), *endurance(bench, asked.passes)) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
