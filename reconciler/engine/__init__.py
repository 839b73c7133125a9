"""One pass (observe, plan, execute, record), and the loop that repeats it."""
