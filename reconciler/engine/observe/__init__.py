"""Read nodes, meters and clocks in the background."""
