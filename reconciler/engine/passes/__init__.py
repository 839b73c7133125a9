"""One pass: decide, lower, raise, record."""
