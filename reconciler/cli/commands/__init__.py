"""One module for each command. Its `command` is what `cli/main.py` runs, and returns the exit code."""
