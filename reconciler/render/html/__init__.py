"""Render the status page and the report of a replay as HTML."""
