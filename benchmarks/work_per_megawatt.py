"""How much work a cluster does within a power budget, and how many more GPUs the same supply carries.

    python benchmarks/work_per_megawatt.py

It replays the traces in ../shared/data. docs/reference/work-per-megawatt.md has the workload and the figures.
"""

import sys
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial

from megawatt import traces
from megawatt.accounting import Tally, more_gpus
from megawatt.cluster import BANDS, INFERENCE, MAXIMUM, OVERHEAD
from megawatt.comparison import BUDGETS, CLAIRVOYANT, CONTROLLERS, MOST_SLOWDOWN, BudgetExceeded, lowest_budget, measure
from megawatt.draw import MEASURED_OVERHEAD
from megawatt.workload import Window, full_of_training, mixed_cluster

Results = Mapping[str, Callable[[int], Tally]]
"""By controller, its tally at a budget."""


def results_on(windows: Sequence[Window]) -> Results:
    return {name: cache(partial(measure, controller, windows)) for name, controller in CONTROLLERS.items()}


def print_work(results: Results) -> None:
    print(f"budget  {'controller':30}    work  of clairvoyant's  priority 0 slowdown  writes/GPU/min")
    for budget in BUDGETS:
        best = results[CLAIRVOYANT](budget).work
        for name, tally_at in results.items():
            tally = tally_at(budget)
            print(
                f"{budget / MAXIMUM:>6.0%}  {name:30}  {tally.work:>6.1%}  {tally.work / best:>16.1%}  "
                f"{tally.slowdown(INFERENCE):>19.1%}  {tally.writes_a_gpu_minute:>14.2f}",
                flush=True,
            )


def print_more_gpus(results: Results) -> None:
    overheads = (OVERHEAD, MEASURED_OVERHEAD, 0)
    columns = "".join(f"{overhead:>7,} W" for overhead in overheads)
    print(f"{'controller':30}  W/GPU{columns}  slowdown of priority 0, 1, 2")
    for name, tally_at in results.items():
        budget = lowest_budget(tally_at)
        more = "".join(f"{more_gpus(budget, overhead):>+9.1%}" for overhead in overheads)
        slowdowns = "".join(f"{tally_at(budget).slowdown(band):>7.1%}" for band in BANDS)
        print(f"{name:30}  {budget:>5}{more}{slowdowns}", flush=True)


def main() -> None:
    if absent := [folder for folder in traces.FOLDERS if not (traces.DATA / folder).is_dir()]:
        print(f"Skipped: ../shared/data lacks {', '.join(absent)}")
        return
    mixed = results_on(mixed_cluster())
    print("The mixed cluster: work done, as a share of the work with no caps")
    print_work(mixed)
    for title, results in (("The mixed cluster", mixed), ("Full of training", results_on(full_of_training()))):
        print(f"\n{title}: more GPUs at no more than {MOST_SLOWDOWN:.0%} slowdown, by each node's overhead")
        print_more_gpus(results)
    print("\nNo budget was exceeded.")


if __name__ == "__main__":
    try:
        main()
    except BudgetExceeded as problem:
        sys.exit(f"a budget was exceeded: {problem}")
