"""Which config to enforce: the source's newest if it may be applied, else the one stored with the ledger."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from time import monotonic

from reconciler.config import git
from reconciler.config.load import load_applied
from reconciler.engine.passes.decide import Intent
from reconciler.engine.passes.guard import TRAILER
from reconciler.engine.watch.sources import Offer, Source
from reconciler.model.diagnostics import Diagnostic, error
from reconciler.model.ledger import Ledger
from reconciler.model.site import Revision, Site

_Applied = tuple[Mapping[str, str], Revision | None]


def _applied(ledger: Ledger) -> _Applied:
    return ledger.documents, ledger.revision


@dataclass(eq=False)
class Choice:
    source: Source
    allow_older: bool
    state_named: bool
    offer: Offer = field(default_factory=lambda: Offer(None, (), 0))
    _declined: tuple[Site, _Applied, tuple[Diagnostic, ...]] | None = None
    _known: _Applied | None = None
    _foreign_since: float = 0
    _stored: Site | None = None

    @property
    def problems(self) -> tuple[Diagnostic, ...]:
        declined = self._declined[2] if self._declined and self._declined[0] is self.offer.site else ()
        return self.offer.problems + declined

    def saw(self, ledger: Ledger, *, ours: bool = False) -> None:
        """Where another process has applied something, an offer from before that may be behind it, and must wait."""
        if not ours and self._known is not None and self._known != _applied(ledger):
            self._foreign_since = monotonic()
        self._known = _applied(ledger)

    def candidate(self, ledger: Ledger) -> Site | None:
        """A config that is on offer and is not the one applied."""
        site = self.offer.site
        if (
            site is None
            or (site.documents, site.revision) == _applied(ledger)
            or self.offer.seen_at < self._foreign_since
        ):
            return None
        if site.has_real_drivers and not self.state_named:
            self.decline(
                site,
                ledger,
                (
                    error(
                        "state-needed",
                        "this site has real drivers, so name its one ledger with --state or RECONCILER_STATE",
                    ),
                ),
            )
        return None if self._declined and self._declined[:2] == (site, _applied(ledger)) else site

    def decline(self, site: Site, ledger: Ledger, reasons: tuple[Diagnostic, ...]) -> None:
        self._declined = site, _applied(ledger), reasons

    def intent_for(self, site: Site, ledger: Ledger, intent: Intent) -> Intent:
        repository, revision = self.source.repository, site.revision
        since = ledger.revision.commit if ledger.revision else None
        has_trailer = bool(revision and not revision.dirty and git.trailer(repository, since, revision.commit, TRAILER))
        trigger = "commit" if revision and not revision.dirty else "edit"
        older = None if self.allow_older else partial(git.is_older, repository)
        return replace(intent, trigger=trigger, is_older=older, allow_large_change=has_trailer)

    def stored(self, ledger: Ledger) -> Site | None:
        """The config last applied."""
        for site in (self.offer.site, self._stored):
            if site and (site.documents, site.revision) == _applied(ledger):
                if site is self.offer.site:
                    self._declined = None
                self._stored = site
                return site
        self._stored = load_applied(ledger) if ledger.documents else None
        return self._stored
