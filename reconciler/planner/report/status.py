"""What the devices report now, in the shape of a plan that does nothing."""

from dataclasses import replace
from datetime import datetime

from reconciler.model.diagnostics import info
from reconciler.model.ledger import Ledger
from reconciler.model.observed import Observed
from reconciler.model.plan import Plan
from reconciler.model.site import Site
from reconciler.planner.budgets.limits_in_force import upcoming
from reconciler.planner.measured.excursions import excursion_notices
from reconciler.planner.options import Beginning, Options
from reconciler.planner.placement.diversity import diversity_reports
from reconciler.planner.placement.quota import expiry_warnings, quota_reports
from reconciler.planner.plan import situation_of
from reconciler.planner.power.as_recorded import standing
from reconciler.planner.report import diagnostics
from reconciler.planner.report.assemble import draw_by_node
from reconciler.planner.report.budgets import budget_reports
from reconciler.planner.report.groups import group_reports


def status(site: Site, ledger: Ledger, observed: Observed, now: datetime, began: Beginning | None = None) -> Plan:
    situation = situation_of(site, ledger, observed, now, Options(began=began))
    devices = situation.devices
    power, records = standing(situation)
    budgets = budget_reports(situation, power, devices.counted)
    pending = site.documents != ledger.documents
    return Plan(
        site=situation.site,
        now=now,
        ledger=replace(ledger, caps=devices.table, hardware=devices.hardware),
        caps=devices.reading,
        groups=group_reports(situation, power, records, devices.counted),
        budgets=budgets,
        quotas=quota_reports(situation.site, records, now),
        diversity=diversity_reports(situation.site, records),
        upcoming=upcoming(site, ledger, now),
        diagnostics=[
            *diagnostics.breaches(situation, power, budgets, planned=False),
            *diagnostics.refusals(situation, power, records),
            *devices.diagnostics,
            *diagnostics.drift(devices),
            *diagnostics.unconfirmed_raises(situation, devices.reading),
            *diagnostics.notices(situation),
            *excursion_notices(situation),
            *expiry_warnings(situation.site, records, now),
            *[info("not-applied", "the config differs from the one last applied; `reconciler plan` shows how")]
            * pending,
        ],
        draw=draw_by_node(devices),
    )
