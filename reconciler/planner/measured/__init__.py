"""Act on measured power: cut for a meter over its limit, and steer watts to busy GPUs."""
