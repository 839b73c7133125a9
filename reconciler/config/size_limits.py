"""How large a config may be. Each limit is far above real use, and is checked before the memory is spent."""

MAX_FILE_BYTES = 32 * 2**20
MAX_TOTAL_BYTES = 256 * 2**20
MAX_ENTRIES = 200_000
"""Files and folders looked at."""
MAX_DEPTH = 32
MAX_ALIASED = 2_000_000
"""Values that all aliases together stand for."""
MAX_RANGED = 1_000_000
"""Names that all ranges together stand for."""
