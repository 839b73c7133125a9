"""Read configs and their history from git repositories, local and remote."""
