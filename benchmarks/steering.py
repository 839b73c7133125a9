"""How much demand steering meets, beside static even caps, and how many writes that takes.

    python benchmarks/steering.py

256 GPUs share a pool of 70% of their maximum. Each wants what the H200 trace's one-second average says, from an offset
of its own, and draws that or its cap. The planner is the real one, on a virtual clock that ticks ten times a second.

- At a pass it sees each GPU's capped draw, averaged over the last second: never demand, and nothing ahead.
- A lowering lands at once. A raise lands `settle` later, and meanwhile nobody has those watts.
- 100% is a controller that knows the future, and at every tick gives each GPU its demand as far as the pool goes.
"""

from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

import numpy as np

from reconciler.config.load import load_documents
from reconciler.model.ledger import Ledger
from reconciler.model.site import Site
from reconciler.simulation.bmc.trace import demand, read_trace
from reconciler.simulation.replay.virtual_site import VirtualSite

TRACE = Path(__file__).resolve().parents[1] / "tests/data/h200/power-trace.csv"
START = datetime(2027, 1, 1, tzinfo=UTC)
GPUS, LEAST, MOST, EVEN = 256, 200, 700, 490
POOL = GPUS * EVEN
TICKS = 10
"""In a second."""


class Case(NamedTuple):
    interval: int
    speed: float
    settle: float
    goal: float | None = None


class Result(NamedTuple):
    steered: float
    static: float
    writes: float
    """For each GPU, in a minute."""
    peak: int
    """The most that all caps ever added up to."""


CASES = [Case(1, 1, 0, 0.95), Case(5, 0.1, 0, 0.98), Case(1, 1, 0.5), Case(5, 0.1, 2)]


def site() -> Site:
    limits = {"gpu": {"target": EVEN}}
    nodes = {"names": "n[01-32]", "model": "h200", "parents": "feed", "driver": "sim"}
    specs = [
        ("DeviceModel", "h200", {"flavor": "h200", "gpus": {"count": 8, "min": LEAST, "max": MOST}}),
        ("Topology", "hall", {"elements": [{"name": "feed", "limit": POOL}], "nodes": [nodes]}),
        (
            "PolicyBundle",
            "steered",
            {"limits": limits, "dpm": {"strategy": "proportional"}, "steering": {"enabled": True}},
        ),
        ("ResourceGroup", "pool", {"members": "n[01-32]", "policyBundle": "steered"}),
    ]
    return load_documents(
        [{"apiVersion": "reconciler/v1", "kind": k, "metadata": {"name": n}, "spec": spec} for k, n, spec in specs]
    )


def measure(case: Case, seed: int = 0) -> Result:
    """Over one whole play of the trace, from even caps."""
    trace, virtual = read_trace(TRACE), VirtualSite(site(), Ledger(), START)
    offsets = np.random.default_rng(seed).uniform(0, trace.period, GPUS)
    virtual.run(virtual.observe())
    first_writes, caps, peak = virtual.writes, virtual.caps, 0
    ticks, recent = round(trace.period / case.speed * TICKS), np.zeros((TICKS, GPUS))
    met = static = best = 0.0
    for tick in range(ticks):
        since_pass = tick % (case.interval * TICKS)
        if tick and not since_pass:
            virtual.advance(START + timedelta(seconds=tick / TICKS))
            if not virtual.run(virtual.observe(recent.mean(axis=0))).compliant:
                raise SystemExit(f"a budget was exceeded after {tick / TICKS} s")
        caps = virtual.caps if since_pass >= case.settle * TICKS else np.minimum(caps, virtual.caps)
        wanted = np.minimum(demand(trace, offsets, tick / TICKS, case.speed), MOST)
        recent[tick % TICKS] = drawn = np.minimum(wanted, caps)
        peak = max(peak, int(caps.sum()))
        met += drawn.sum()
        static += np.minimum(wanted, EVEN).sum()
        best += min(wanted.sum(), POOL)
    writes = (virtual.writes - first_writes) / GPUS / (ticks / TICKS / 60)
    return Result(met / best, static / best, writes, peak)


def main() -> None:
    print(f"Steering {GPUS} GPUs in a pool of {POOL:,} W: demand met, as the worst of 3 sets of offsets")
    print("pass  trace  settle  steered  goal  static  writes/GPU/min  peak caps")
    for case in CASES:
        results = [measure(case, seed) for seed in range(3)]
        worst, goal = min(results), f"{case.goal:.0%}" if case.goal else ""
        print(
            f"{case.interval:>3}s  {case.speed:>4g}×  {case.settle:>5g}s  {worst.steered:>7.1%}  {goal:>4}  "
            f"{worst.static:>6.1%}  {worst.writes:>14.1f}  {max(r.peak for r in results):>7,} W"
        )


if __name__ == "__main__":
    main()
