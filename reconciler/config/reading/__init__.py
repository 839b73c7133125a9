"""Find a config's YAML files, parse them, and validate each document by itself."""
