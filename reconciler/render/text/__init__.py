"""Render text for a terminal or a pipe."""
