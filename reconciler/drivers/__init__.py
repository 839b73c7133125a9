"""Read and write one kind of device each. No policy."""
