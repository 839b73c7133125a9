"""Share the watts among the groups, once it is known which GPUs each holds."""
