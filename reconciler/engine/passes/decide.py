"""The half of a pass that changes nothing: check that it may run, and plan."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import datetime

from reconciler.engine.passes.guard import large_change
from reconciler.engine.passes.saved import SavedPlan, staleness
from reconciler.model.diagnostics import Diagnostic, Refusal, info, refusal
from reconciler.model.ledger import Ledger
from reconciler.model.observed import Observed
from reconciler.model.plan import Plan
from reconciler.model.site import Revision, Site
from reconciler.planner.adopt import adopt
from reconciler.planner.options import Options
from reconciler.planner.plan import plan


@dataclass(frozen=True)
class Intent:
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
    cluster: bool = True
    """Whether to bring Kueue into step too."""

    @property
    def options(self) -> Options:
        return Options(rebalance=self.rebalance, measured=self.measured)


class Declined(Refusal):
    """A plan was made, and can be shown, but may not be carried out."""

    def __init__(self, declined: Plan, reasons: list[Diagnostic]) -> None:
        super().__init__(reasons)
        self.plan = replace(declined, diagnostics=[*reasons, *declined.diagnostics])


def check_ledger(site: Site, ledger: Ledger, intent: Intent) -> None:
    """Refuse, before any device is contacted, a pass that would write."""
    # An adoption that was cut short has left grants but no documents, and may be run again.
    if intent.adopt and ledger.documents:
        raise refusal("not-empty", "--adopt starts a ledger, and this one is not empty; apply without it")
    if ledger.empty and site.has_real_drivers and not intent.adopt:
        raise refusal(
            "empty-ledger",
            "this site has real drivers and the ledger is empty. Check --state; on day one, or if the state is lost, "
            "run `reconciler apply --adopt` to start a ledger from the present caps",
        )
    if intent.at and any(node.real and not node.offline for node in site.nodes.values()):
        raise refusal("usage", "apply takes --at only where no real device could be written; use `plan --at`")
    if intent.at and site.settings.kueue and site.settings.kueue.context:
        raise refusal("usage", "apply takes --at only where no real cluster could be written; use `plan --at`")


def decide(site: Site, ledger: Ledger, observed: Observed, now: datetime, intent: Intent) -> tuple[Ledger, Plan]:
    """The ledger to start from, and the plan. Raises Declined where a guard trips."""
    start = adopt(site, ledger, observed, now) if intent.adopt else ledger
    planned = plan(site, start, observed, now, intent.options)

    def plan_for(other: Site) -> Plan:
        known = {name: reading for name, reading in observed.nodes.items() if other.nodes.get(name) == site.nodes[name]}
        return plan(other, start, Observed(known) if other.models == site.models else Observed(), now, intent.options)

    reasons = [
        _older(site, ledger, intent),
        None if intent.allow_large_change else large_change(ledger, planned, plan_for),
        intent.expected and staleness(intent.expected, planned),
    ]
    if any(reasons):
        raise Declined(planned, [reason for reason in reasons if reason])
    return start, planned


def _older(site: Site, ledger: Ledger, intent: Intent) -> Diagnostic | None:
    if site.revision and ledger.revision and intent.is_older and intent.is_older(site.revision, ledger.revision):
        message = (
            f"revision {site.revision.commit[:12]} is older than {ledger.revision.commit[:12]}, which was applied "
            "last; to go back on purpose, revert the commit or pass --allow-older"
        )
        return Diagnostic("error", "older-revision", message)
    return None


ADOPTING = info("adopt", "the ledger is empty, so this is what `reconciler apply --adopt` would do")
