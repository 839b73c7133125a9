"""Run the benchmarks, one after another: all of them, or those named.

python benchmarks/run.py [speed] [fleet] [watch] [cuts] [placement] [measured] [jobs] [prolog] [work_per_megawatt]
"""

import subprocess
import sys
from pathlib import Path

NAMES = ("speed", "fleet", "watch", "cuts", "placement", "measured", "jobs", "prolog", "work_per_megawatt")


def main() -> int:
    names = sys.argv[1:] or NAMES
    if unknown := set(names) - set(NAMES):
        sys.exit(f"no benchmark is named {', '.join(sorted(unknown))}; expected any of {', '.join(NAMES)}")
    codes = []
    for name in names:
        print(f"\n== {name}", flush=True)
        codes.append(subprocess.call([sys.executable, Path(__file__).with_name(f"{name}.py")]))
    return int(any(codes))


if __name__ == "__main__":
    sys.exit(main())
