"""What an edit does to the power of the jobs that start after it."""

from collections.abc import Mapping
from typing import NamedTuple

from reconciler.model.jobs import Scheduler


class JobPower(NamedTuple):
    rule: int | None
    """The place of the rule that decides, from 0. None where none matches."""
    bundle: str | None
    cap: int
    """What each of its GPUs requests."""
    floor: int
    priority: int | None
    """None where jobs are not followed, so that their GPUs count as idle."""


class JobEffect(NamedTuple):
    """For the jobs that one rule decides before the edit and one after it, on nodes where they fare alike."""

    scheduler: Scheduler
    match: Mapping[str, tuple[str, ...]]
    """For each of a Job's facts that either rule names, the values that those jobs have."""
    models: tuple[str, ...]
    nodes: str
    """As ranges."""
    before: JobPower
    after: JobPower

    @property
    def changed(self) -> bool:
        """A rule that only has another place is no change."""
        return self.before._replace(rule=None) != self.after._replace(rule=None)
