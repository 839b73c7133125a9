"""What each command asks of the engine."""
