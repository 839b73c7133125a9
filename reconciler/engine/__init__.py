"""Carry plans out: one pass (observe, decide, lower, raise, record), and the loop that repeats it."""
