"""Follow the config's source, and select the config to enforce."""
