"""Remember the configs of the last week, so that going back to one is known for a revert."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from hashlib import blake2b

from reconciler.model.ledger import Ledger
from reconciler.model.site import Site

REVERT_WINDOW = timedelta(days=7)


def is_revert(ledger: Ledger, site: Site, now: datetime) -> bool:
    replaced_at = ledger.recent_configs.get(_digest(site.documents))
    return replaced_at is not None and now - replaced_at <= REVERT_WINDOW


def recent_configs(ledger: Ledger, site: Site, now: datetime) -> Mapping[str, datetime]:
    """What the ledger remembers once this site is applied."""
    if not ledger.documents or site.documents == ledger.documents:
        return ledger.recent_configs
    kept = {digest: at for digest, at in ledger.recent_configs.items() if now - at <= REVERT_WINDOW}
    return kept | {_digest(ledger.documents): now}


def _digest(documents: Mapping[str, str]) -> str:
    """Load targets are left out: the guard ignores them, and a revert must not have to drop today's curtailment."""
    texts = sorted(text for key, text in documents.items() if not key.startswith("LoadTarget/"))
    return blake2b("\n".join(texts).encode(), digest_size=16).hexdigest()
