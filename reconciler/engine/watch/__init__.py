"""The loop that repeats the pass."""
