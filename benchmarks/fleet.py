"""Time the re-capping of a fleet of simulated BMCs beside a bare aiohttp client, and with some of the BMCs hung.

    python benchmarks/fleet.py [--nodes 1024] [--rounds 3]

The simulator, the bare client and `reconciler apply` are each a process of their own, timed from start to exit.
"""

import argparse
import asyncio
import json
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

GPUS = 8
LATENCY = 0.1
TIMEOUT = 8
"""For reads and writes. The defaults would only make the wait for the hung BMCs longer."""
HUNG_EVERY = 20
RACK = 16
MOST_RATIO = 1.3

# One connection for each BMC, as the vendors ask, and no discovery: it is told where the GPUs are.
BARE = """
import asyncio, json, resource, sys
import aiohttp

async def node(session, url, watts):
    paths = [f"{url}/redfish/v1/Systems/Baseboard/Processors/GPU_{n}/EnvironmentMetrics" for n in range(8)]
    async def cap(path):
        async with session.get(path) as reply:
            return (await reply.json())["PowerLimitWatts"]["SetPoint"]
    for path in paths:
        assert await cap(path) != watts
        async with session.patch(path, json={"PowerLimitWatts": {"SetPoint": watts}}) as reply:
            await reply.read()
        assert await cap(path) == watts

async def main():
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0, limit_per_host=1)) as session:
        await asyncio.gather(*(node(session, url, int(sys.argv[2])) for url in json.load(open(sys.argv[1]))))

resource.setrlimit(resource.RLIMIT_NOFILE, (min(resource.getrlimit(resource.RLIMIT_NOFILE)[1], 1 << 20),) * 2)
asyncio.run(main())
"""


class Run(NamedTuple):
    seconds: float
    cpu: float
    requests: int
    last_write: float
    """Seconds from the start until the last cap was stored."""


async def serve(count: int) -> None:
    """The simulator's process. Each line of input names the next fault, and is answered with what has happened."""
    from reconciler.model.documents.device import DeviceModelSpec
    from reconciler.simulation.bmc.options import BmcOptions
    from reconciler.simulation.bmc.server import Simulator

    model = DeviceModelSpec.model_validate({"flavor": "h100", "gpus": {"count": GPUS, "min": 200, "max": 700}})
    names = [f"node{number:05}" for number in range(count)]
    times = [0.0]
    async with Simulator(dict.fromkeys(names, model), BmcOptions(latency=LATENCY, log_size=None)) as simulator:
        simulator.on_write = lambda _: times.append(time.monotonic())
        print(json.dumps(simulator.urls), flush=True)
        while line := await asyncio.to_thread(sys.stdin.readline):
            bmcs = list(simulator.bmcs.values())
            caps = {gpu.cap for bmc in bmcs if not bmc.faults for gpu in bmc.hardware.gpus}
            print(json.dumps([len(simulator.requests), times[-1], sorted(caps)]), flush=True)
            for log in (simulator.requests, simulator.writes):
                log.clear()
            for bmc in bmcs[::HUNG_EVERY]:
                bmc.faults.clear()
                if line.strip():
                    bmc.inject(line.strip())


@dataclass
class Bench:
    folder: Path
    simulator: "subprocess.Popen[str]"
    urls: dict[str, str]

    def ask(self, fault: str = "") -> Any:
        assert self.simulator.stdin and self.simulator.stdout
        print(fault, file=self.simulator.stdin, flush=True)
        return json.loads(self.simulator.stdout.readline())

    def timed(self, arguments: Sequence[str | Path], watts: int, fault: str = "") -> Run:
        self.ask(fault)
        before, started = _children_cpu(), time.monotonic()
        done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=False)
        seconds = time.monotonic() - started
        requests, last_write, caps = self.ask()
        if done.returncode != (3 if fault else 0) or caps != [watts]:
            sys.exit(f"exit {done.returncode}, with caps of {caps} W and not {watts} W\n{done.stdout}{done.stderr}")
        return Run(seconds, _children_cpu() - before, requests, last_write - started)

    def bare(self, watts: int) -> Run:
        (self.folder / "urls.json").write_text(json.dumps(list(self.urls.values())))
        return self.timed(["-c", BARE, self.folder / "urls.json", str(watts)], watts)

    def apply(self, watts: int, *more: str, fault: str = "") -> Run:
        (self.folder / "site.yaml").write_text(_config(self.urls, watts))
        command = ["-m", "reconciler", "apply", "--yes", "--allow-large-change", *more]
        return self.timed([*command, self.folder, "--state", self.folder / ".state"], watts, fault)


def _children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _config(urls: dict[str, str], watts: int) -> str:
    names = list(urls)
    racks = {f"rack{start // RACK}": names[start : start + RACK] for start in range(0, len(names), RACK)}
    patience = {"timeout": TIMEOUT, "writeTimeout": TIMEOUT}
    nodes = [
        {
            "names": name,
            "model": "dgx-h100",
            "parents": rack,
            "driver": {"type": "redfish", "url": urls[name]} | patience,
        }
        for rack, members in racks.items()
        for name in members
    ]
    elements = [{"name": rack, "limit": "170kW"} for rack in racks]
    specs = [
        ("Topology", "hall", {"policyBundle": "none", "elements": elements, "nodes": nodes}),
        ("PolicyBundle", "run", {"limits": {"gpu": {"target": watts}}, "dpm": {"strategy": "proportional"}}),
        *(("ResourceGroup", rack, {"members": members, "policyBundle": "run"}) for rack, members in racks.items()),
    ]
    return "\n---\n".join(
        json.dumps({"apiVersion": "reconciler/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}, indent=1)
        for kind, name, spec in specs
    )


def measure(bench: Bench, rounds: int) -> dict[str, Run]:
    """The fastest of each kind. The kinds take turns, so that a busy spell of the machine falls on all alike."""
    bench.apply(700, "--adopt")
    kinds = ["bare aiohttp client", "apply, lowering", "apply, raising", "apply, 5% hung", "apply, 5% hung on writes"]
    runs: dict[str, list[Run]] = {kind: [] for kind in kinds}
    bare, lowering, raising, hung, hung_on_writes = runs.values()
    for _ in range(rounds):
        lowering.append(bench.apply(500))
        hung.append(bench.apply(400, fault="hung"))
        hung_on_writes.append(bench.apply(300, fault="hung-write"))
        # The bare client's turn comes here so that `settle`, a wait asked for on purpose, has passed before the raise.
        bare.append(bench.bare(600))
        raising.append(bench.apply(700))
    return {name: min(found) for name, found in runs.items()}


def report(runs: dict[str, Run], nodes: int) -> bool:
    """Print the table, and say whether the targets are met."""
    bare, lowering, raising, hung, hung_on_writes = runs.values()
    print(f"{nodes:,} nodes of {GPUS} GPUs, {LATENCY * 1000:g} ms a request, {TIMEOUT} s timeouts\n")
    print(f"{'':26}{'seconds':>9}{'of bare':>9}{'CPU':>7}{'requests':>10}{'last write':>12}")
    for name, run in runs.items():
        ratio = run.seconds / bare.seconds
        print(f"{name:26}{run.seconds:9.2f}{ratio:9.2f}{run.cpu:7.2f}{run.requests:10,}{run.last_write:12.2f}")
    checks = [
        (
            "apply takes {:.2f} times as long as the bare client",
            max(lowering, raising).seconds / bare.seconds,
            MOST_RATIO,
        ),
        ("hung BMCs make the healthy ones {:.2f} s late", hung.last_write - lowering.last_write, TIMEOUT),
        ("BMCs hung on writes make them {:.2f} s late", hung_on_writes.last_write - lowering.last_write, TIMEOUT / 2),
    ]
    print()
    for text, value, most in checks:
        print(f"{'met' if value <= most else 'MISSED'}: {text.format(value)}; at most {most:g}")
    return all(value <= most for _, value, most in checks)


def main(arguments: Sequence[str] = ()) -> int:
    parser = argparse.ArgumentParser(description="Time the re-capping of a fleet of simulated BMCs.")
    parser.add_argument("--nodes", type=int, default=1024)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    asked = parser.parse_args(arguments)
    if asked.serve:
        asyncio.run(serve(asked.nodes))
        return 0
    command = [sys.executable, __file__, "--serve", "--nodes", str(asked.nodes)]
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as simulator,
    ):
        assert simulator.stdout
        runs = measure(Bench(Path(folder), simulator, json.loads(simulator.stdout.readline())), asked.rounds)
    return 0 if report(runs, asked.nodes) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
