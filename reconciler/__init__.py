"""Keep a GPU cluster's power caps and GPU quotas equal to what a git repository says."""

__version__ = "0.1.0"
