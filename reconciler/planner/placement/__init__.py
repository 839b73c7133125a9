"""Decide which GPUs each group holds: quota, reclaim, placement and diversity."""
