"""Turn files into documents, one file at a time."""
