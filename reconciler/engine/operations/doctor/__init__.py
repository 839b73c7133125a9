"""Check that every node can be reached and capped."""
