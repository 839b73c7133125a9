"""The parts of the benchmark of work per megawatt. docs/reference/work-per-megawatt.md describes it."""
