"""Word what an edit does to new jobs, as the same table in every format."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pydantic.alias_generators import to_camel

from reconciler.model.names import fold
from reconciler.model.reports.job_power import JobEffect, JobPower
from reconciler.render.wording.phrases import shorten

CHANGES_TO = " → "
JOB_COLUMNS = ("jobs", "rule", "on", "bundle", "cap", "floor", "priority")

_LONGEST_LIST = 60


class JobRow(NamedTuple):
    cells: tuple[str, ...]
    changed: bool


def job_rows(effects: Sequence[JobEffect]) -> Iterator[JobRow]:
    """Those that change come first."""
    rows_with = Counter((_rules(effect), model) for effect in effects for model in effect.models)
    for effect in sorted(effects, key=lambda effect: not effect.changed):
        before, after = effect.before, effect.after
        # A model's nodes fare differently under topologies with different bundles.
        split = any(rows_with[_rules(effect), model] > 1 for model in effect.models)
        cells = (
            _jobs(effect),
            _change(_rule(before), _rule(after)),
            shorten(effect.nodes if split else ", ".join(effect.models), _LONGEST_LIST),
            _change(before.bundle or "none", after.bundle or "none"),
            _change(f"{before.cap:,}", f"{after.cap:,}") + " W",
            _change(f"{before.floor:,}", f"{after.floor:,}") + " W",
            _change(_priority(before), _priority(after)),
        )
        yield JobRow(cells, effect.changed)


def _rules(effect: JobEffect) -> tuple[str, int | None, int | None]:
    return effect.scheduler, effect.before.rule, effect.after.rule


def _jobs(effect: JobEffect) -> str:
    facts = (f"{to_camel(fact)} {shorten(fold(names), _LONGEST_LIST)}" for fact, names in effect.match.items())
    return f"{effect.scheduler.capitalize()}: {' and '.join(facts) or 'any other'}"


def _rule(power: JobPower) -> str:
    return "none" if power.rule is None else f"rules[{power.rule}]"


def _priority(power: JobPower) -> str:
    return "idle" if power.priority is None else str(power.priority)


def _change(before: str, after: str) -> str:
    return after if before == after else f"{before}{CHANGES_TO}{after}"
