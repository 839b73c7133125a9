"""The settings of a pass, and the checks that may refuse it: an empty ledger, the guard, an older or stale plan."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from math import inf

import numpy as np

from reconciler.engine.passes.decide.guard import is_guarded, large_change
from reconciler.engine.passes.decide.saved_plan import SavedPlan, staleness
from reconciler.model.diagnostics import Diagnostic, Refusal, info, refusal
from reconciler.model.layout import UNKNOWN, Floats
from reconciler.model.ledger import CapTable, Ledger, PendingTarget
from reconciler.model.observed import Demand, MeterReading, Observed
from reconciler.model.plan import Plan
from reconciler.model.site import Revision, Site
from reconciler.planner.options import Options
from reconciler.planner.plan import plan
from reconciler.planner.safety.cuts import plan_cuts


@dataclass(frozen=True)
class PassSettings:
    """What was asked of a pass."""

    trigger: str = "apply"
    at: datetime | None = None
    adopt: bool = False
    rebalance: bool = False
    allow_large_change: bool = False
    is_older: Callable[[Revision, Revision], bool] | None = None
    """Whether a revision is older than the one last applied. None accepts any."""
    expected: SavedPlan | None = None
    measured: bool = False
    steering: bool = True
    cluster: bool = True
    """Whether to bring Kueue into step too."""
    dropped_targets: Mapping[str, PendingTarget] | None = None
    """The ledger's pending targets, where they came from an earlier config than this one."""
    needs_writable_state: bool = True
    """False for `watch` and `limit`, which lower even where nothing can be recorded."""
    readings_since: float = -inf
    """On the monotonic clock: what earlier readings say of draws and profiles is out of date."""
    meters: Mapping[str, MeterReading] = field(default_factory=dict)
    telemetry: Floats | None = None
    demand: Demand | None = None

    @property
    def options(self) -> Options:
        return Options(rebalance=self.rebalance, measured=self.measured, follow_meters=False, steering=self.steering)

    def continued(self) -> "PassSettings":
        """For the pass that takes over from one with these settings, whose config has been accepted."""
        return replace(self, adopt=False, rebalance=False, expected=None, dropped_targets=None, steering=False)


class PlanDeclined(Refusal):
    """A plan was made, and can be shown, but may not be carried out."""

    def __init__(self, declined: Plan, reasons: list[Diagnostic], *, by_guard_alone: bool) -> None:
        super().__init__(reasons)
        self.by_guard_alone = by_guard_alone
        self.plan = replace(declined, diagnostics=[*reasons, *declined.diagnostics])

    def with_notices(self, notices: list[Diagnostic]) -> "PlanDeclined":
        self.diagnostics = (*self.diagnostics, *notices)
        self.plan = replace(self.plan, diagnostics=[*self.plan.diagnostics, *notices])
        return self


def check_ledger(site: Site, ledger: Ledger, settings: PassSettings) -> None:
    """Refuse, before any device is contacted, a pass that would write."""
    # An adoption that was cut short has left grants but no documents, and may be run again.
    if settings.adopt and ledger.documents:
        raise refusal("not-empty", "--adopt starts a ledger, and this one is not empty; apply without it")
    if ledger.empty and site.has_real_drivers and not settings.adopt:
        raise refusal(
            "empty-ledger",
            "this site has real drivers and the ledger is empty. Check --state; on day one, or if the state is lost, "
            "run `reconciler apply --adopt` to start a ledger from the present caps",
        )
    if settings.at and any(node.real and not node.offline for node in site.nodes.values()):
        raise refusal("usage", "apply takes --at only where no real device could be written; use `plan --at`")
    if settings.at and site.settings.kueue and site.settings.kueue.context:
        raise refusal("usage", "apply takes --at only where no real cluster could be written; use `plan --at`")


def is_later_config(site: Site, ledger: Ledger) -> bool:
    """False only for the very commit that was applied last, which a pipeline may run again at any time."""
    return (
        not site.revision
        or site.revision.dirty
        or (site.revision, site.documents) != (ledger.revision, ledger.documents)
    )


def decide(
    site: Site,
    ledger: Ledger,
    observed: Observed,
    now: datetime,
    settings: PassSettings,
    options: Options,
    applied: Ledger,
) -> Plan:
    """The plan. Raises Declined where a check fails. `applied` is the ledger as it is arranged for the last config."""
    planned = plan(site, ledger, observed, now, options)

    def grants_under(other: Site) -> CapTable:
        same = (name for name in observed.nodes if other.nodes.get(name) == site.nodes[name])
        known = {name: observed.nodes[name] for name in same if other.models == site.models and not options.began}
        return plan(other, applied, Observed(known), now, settings.options).ledger.caps

    too_large = (
        None if settings.allow_large_change else large_change(applied, site, now, planned.ledger.caps, grants_under)
    )
    others = [older_revision(site, ledger, settings), settings.expected and staleness(settings.expected, planned)]
    if reasons := [reason for reason in (others[0], too_large, others[1]) if reason]:
        raise PlanDeclined(planned, reasons, by_guard_alone=not any(others))
    return planned


def may_cut_early(site: Site, ledger: Ledger, applied: Ledger, now: datetime, settings: PassSettings) -> bool:
    """Whether the cuts of a config pass the checks that can be made before its whole plan is known."""

    def grants_under(config: Site, start: Ledger = applied) -> CapTable:
        caps = start.caps.on(config.layout)
        cut = plan_cuts(config, start, Observed(), now, only_for_budgets=False).caps
        grant = np.where((cut != UNKNOWN) & (cut < caps.confirmed), np.minimum(cut, caps.own), caps.own)
        return replace(caps, grant=grant, own_grant=grant)

    if settings.expected:
        return False
    unguarded = settings.allow_large_change or not is_guarded(applied, site)
    return unguarded or not large_change(applied, site, now, grants_under(site, ledger), grants_under)


def older_revision(site: Site, ledger: Ledger, settings: PassSettings) -> Diagnostic | None:
    if site.revision and ledger.revision and settings.is_older and settings.is_older(site.revision, ledger.revision):
        message = (
            f"revision {site.revision.commit[:12]} is older than {ledger.revision.commit[:12]}, which was applied "
            "last; to go back on purpose, revert the commit or pass --allow-older"
        )
        return Diagnostic("error", "older-revision", message)
    return None


ADOPTING = info("adopt", "the ledger is empty, so this is what `reconciler apply --adopt` would do")
