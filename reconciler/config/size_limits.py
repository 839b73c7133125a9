"""How large a config may be. Each limit is far above real use, and is checked before the memory is spent."""

MAX_FILE_BYTES = 32 * 2**20
MAX_TOTAL_BYTES = 256 * 2**20
MAX_ENTRIES = 200_000
"""How many files and folders the config folder may hold."""
MAX_DEPTH = 32
MAX_ALIASED = 2_000_000
"""How many values all YAML aliases together may expand to."""
MAX_RANGED = 1_000_000
"""How many names all ranges, such as `node[001-004]`, together may expand to."""
