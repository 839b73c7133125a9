"""Rearrange groups with a mixed-integer solver, where greedy placement is not enough."""
