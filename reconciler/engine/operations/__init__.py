"""The engine's entry for each command."""
