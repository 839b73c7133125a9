"""Time a cut, from a known limit to its first and last lowering, with each thing that could hold it up in its way.

    python benchmarks/cuts.py [--nodes 64 1024] [--rows NAME ...] [--runs 1] [--latency 0.1] [--keep DIR]

The commands are the real ones, each a process of its own, and every GPU of the fleet is lowered. The rows are set up
in obstructions.py, on the site in testbed.py. They use /proc and prlimit, so this needs Linux.
"""

import argparse
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import median
from typing import Literal, NamedTuple

# The simulated BMCs and PostgreSQL are started by the tests' own support code, which is not installed.
sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from benchmarks import obstructions
from benchmarks.obstructions import Result, Skipped
from benchmarks.testbed import Bmcs, Failed, Testbed, applied_site, fresh_testbed
from benchmarks.watch import GPUS, LATENCY

# A site of fewer than 256 GPUs has no guard, and some rows need a second rack.
LEAST_NODES = 32


class Row(NamedTuple):
    run: Callable[[Testbed], Result]
    title: str
    bound: float = 1
    """In seconds."""
    bounded: Literal["first", "last"] = "first"

    @property
    def name(self) -> str:
        return self.run.__name__.replace("_", "-")


ROWS = [
    Row(obstructions.target, "Nothing: a target starts under `watch`"),
    Row(obstructions.limit_alone, "Nothing: `limit` alone"),
    Row(obstructions.limit_beside_watch, "Nothing: `limit` beside an idle `watch`"),
    Row(obstructions.hung_raise, "A raise hangs on one BMC"),
    Row(obstructions.slow_raises, "Raises go to BMCs that take 5 s a request"),
    Row(obstructions.long_settle, "`settle: 40s` is running"),
    Row(obstructions.placement_search, "A placement search is running"),
    Row(obstructions.silent_kueue, "Kueue is silent"),
    Row(obstructions.limit_with_holder_stopped, "The lock's holder is stopped: `limit`", 2),
    Row(obstructions.watch_with_holder_stopped, "The lock's holder is stopped: a second `watch`", 2),
    Row(obstructions.unread_log, "Nobody reads the watcher's standard error"),
    Row(obstructions.full_disk, "The disk is full"),
    Row(obstructions.postgres_stopped, "PostgreSQL is stopped"),
    Row(obstructions.postgres_frozen, "PostgreSQL is frozen"),
    Row(obstructions.refused_commit, "The guard refuses the commit with the curtailment"),
    Row(obstructions.excursion, "A meter goes over, at `--interval 1h`", 5),
    Row(obstructions.slow_writes, "A node's BMC takes 3 s a write", 10, "last"),
]


def measure(row: Row, devices: Bmcs, folder: Path, runs: int) -> bool:
    """Print the row, and say whether it is free of misses. The figures are medians, and every run must be in bounds."""

    def show(first: str, last: str, held: str, note: str) -> None:
        bound = f"{row.bounded} in {row.bound:g} s"
        print(f"| {row.title} | {len(devices.names):,} | {first} | {last} | {bound} | {held} | {note} |", flush=True)

    results = []
    for number in range(runs):
        with fresh_testbed(folder / "applied", folder / f"{row.name}-{number}", devices) as bed:
            try:
                results.append(row.run(bed))
            except Skipped as reason:
                show("", "", "skipped", str(reason))
                return True
            except Failed as reason:
                show("", "", "FAILED", str(reason))
                print(*bed.log().splitlines()[-10:], sep="\n", file=sys.stderr)
                return False
    seconds = sorted((getattr(result.cut, row.bounded), result.note) for result in results)
    slowest, held = seconds[-1][0], seconds[-1][0] <= row.bound
    notes = [seconds[(runs - 1) // 2][1], f"slowest run: {slowest:.2f} s" * (runs > 1)]
    first, last = (f"{median(figures):.2f}" for figures in zip(*(result.cut for result in results), strict=True))
    show(first, last, "yes" if held else "MISSED", "; ".join(filter(None, notes)))
    return held


def main(arguments: Sequence[str] = ()) -> int:
    names = [row.name for row in ROWS]
    parser = argparse.ArgumentParser(description="Time the first and last lowering of a cut under each obstruction.")
    parser.add_argument("--nodes", type=int, nargs="+", default=[64, 1024], help="the sizes of fleet")
    parser.add_argument("--rows", nargs="+", default=names, choices=names, metavar="NAME", help=", ".join(names))
    parser.add_argument("--runs", type=int, default=1, help="of each row at each size")
    parser.add_argument("--latency", type=float, default=LATENCY, help="seconds that a healthy BMC takes to answer")
    parser.add_argument(
        "--keep", type=Path, metavar="DIR", help="leave each run's log, config and state in this folder"
    )
    asked = parser.parse_args(arguments)
    if min(asked.nodes) < LEAST_NODES or asked.runs < 1:
        parser.error(f"expected at least {LEAST_NODES} nodes and at least one run")
    if asked.keep and asked.keep.exists():
        parser.error(f"{asked.keep} exists; expected a new folder for --keep")

    print(f"BMCs of {GPUS} GPUs, {asked.latency * 1000:g} ms a request. Seconds from when the limit is known.\n")
    print("| Obstruction | BMCs | First lowering arrives | Last is stored | Bound | Held | Notes |")
    print("|---|---|---|---|---|---|---|", flush=True)
    held = []
    with tempfile.TemporaryDirectory() as scratch:
        for nodes in dict.fromkeys(asked.nodes):
            folder = (asked.keep or Path(scratch)).resolve() / str(nodes)
            with applied_site(folder / "applied", nodes, asked.latency) as devices:
                held += [measure(row, devices, folder, asked.runs) for row in ROWS if row.name in asked.rows]
    return 0 if all(held) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
