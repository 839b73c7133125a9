"""How a running `watch` is doing."""

from dataclasses import dataclass
from datetime import datetime


@dataclass(frozen=True, slots=True)
class Health:
    """The four counts are totals since the process started."""

    passes: int = 0
    failed_passes: int = 0
    writes: int = 0
    failed_writes: int = 0
    last_pass_at: datetime | None = None
    last_pass_seconds: float = 0
    config_ok: bool = True
    """False while the newest config is broken or out of reach, and an older one is enforced."""
    unreachable_nodes: int = 0
    dry_run: bool = False
