"""Simulated BMCs, and replays on a virtual clock. Only `cli/` imports this."""
