"""A folder or git revision becomes a Site, or every error with its file and line."""
