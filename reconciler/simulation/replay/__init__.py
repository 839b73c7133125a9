"""Replay a config over a span of time, on a virtual clock."""
