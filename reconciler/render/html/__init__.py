"""The status page, and the report of a replay."""
