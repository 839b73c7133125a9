"""Find a BMC's GPUs and CPUs, and read their caps and draw."""
