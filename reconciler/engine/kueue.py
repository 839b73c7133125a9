"""Bring a cluster's Kueue objects into a plan, and write them."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime
from typing import TYPE_CHECKING

from reconciler.model.plan import Plan
from reconciler.model.site import Site

if TYPE_CHECKING:
    from reconciler.drivers.kueue.survey import Survey


async def survey_cluster(site: Site, now: datetime) -> "Survey | None":
    if not (site.settings.kueue and site.settings.kueue.context):
        return None
    from reconciler.drivers.kueue.survey import survey

    return await asyncio.to_thread(survey, site, now)


def with_cluster(plan: Plan, survey: "Survey | None") -> Plan:
    """The plan with what the cluster would need changed, and with the usage that it reports."""
    if survey is None:
        return plan
    quotas = {quota[:3]: quota for quota in (*plan.quotas, *survey.usage)}
    return replace(
        plan,
        changes=[*plan.changes, *survey.changes],
        quotas=[quotas[key] for key in sorted(quotas)],
        diagnostics=[*plan.diagnostics, *survey.diagnostics],
    )


async def write_cluster(plan: Plan, may_write: Callable[[], bool]) -> Plan:
    survey = await survey_cluster(plan.site, plan.now)
    if survey is None:
        return plan
    from reconciler.drivers.kueue.carry_out import carry_out

    outcome = await asyncio.to_thread(carry_out, plan.site, survey, may_write)
    reached = with_cluster(plan, replace(survey, writes=(), diagnostics=[*survey.diagnostics, *outcome.diagnostics]))
    return replace(reached, changes=[*plan.changes, *outcome.done])
