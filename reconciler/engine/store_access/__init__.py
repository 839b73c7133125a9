"""Reach the state store from threads, so that a slow disk or a silent database never holds up a cut."""
