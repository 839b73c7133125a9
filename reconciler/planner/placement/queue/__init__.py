"""Serve the requests for GPUs in order, reclaiming borrowed GPUs where needed."""
