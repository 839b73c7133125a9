"""The one writer of caps and profiles, and the journal of every write and reading."""
