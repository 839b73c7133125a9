"""The one writer of caps and profiles, and the journal of what it and the reads have shown."""
