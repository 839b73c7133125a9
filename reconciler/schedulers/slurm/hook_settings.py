"""What a hook needs of the Site, read from its normalised JSON. Importing the models would triple a hook's time."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from reconciler.model.jobs import Job


class _Rule(NamedTuple):
    partition: Sequence[str] | None
    account: Sequence[str] | None
    qos: Sequence[str] | None
    tenant: str | None


class HookSettings(NamedTuple):
    """The fields and defaults of SlurmSettings."""

    rules: Sequence[_Rule] = ()
    on_failure: str = "start"
    timeout: float = 60
    squeue: str | None = None
    scontrol: str | None = None
    ramped: bool = False
    """The Site has a `rampUp`."""

    def needs_qos(self, job: Job) -> bool:
        """Whether the job's QoS is unknown, and could decide which rule matches."""
        return not job.qos and any(rule.qos is not None for rule in self._rules_that_may_match(job)[:1])

    def sets_tenant(self, job: Job) -> bool:
        matching = (rule for rule in self._rules_that_may_match(job) if rule.qos is None or job.qos in rule.qos)
        return next((rule.tenant is not None for rule in matching), False)

    def _rules_that_may_match(self, job: Job) -> list[_Rule]:
        return [
            rule
            for rule in self.rules
            if (rule.partition is None or job.partition in rule.partition)
            and (rule.account is None or job.account in rule.account)
        ]


def hook_settings_in(documents: Mapping[str, str]) -> HookSettings:
    specs = (json.loads(text)["spec"] for key, text in documents.items() if key.startswith("Site/"))
    site: Mapping[str, Any] = next(specs, {})
    slurm, default = site.get("slurm", {}), HookSettings()
    return HookSettings(
        [_Rule(*map(rule.get, _Rule._fields)) for rule in slurm.get("rules", ())],
        slurm.get("onFailure", default.on_failure),
        slurm.get("timeout", default.timeout),
        slurm.get("squeue"),
        slurm.get("scontrol"),
        "rampUp" in site,
    )
