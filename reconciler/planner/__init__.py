"""The pure planner: no I/O, no clock, no randomness."""
