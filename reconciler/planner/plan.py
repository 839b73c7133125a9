"""The planner's entry: from a site, a ledger and what was observed, to a plan."""

from dataclasses import replace
from datetime import datetime

from reconciler.model.diagnostics import Refusal
from reconciler.model.ledger import Ledger
from reconciler.model.observed import Observed
from reconciler.model.plan import Plan
from reconciler.model.site import Site
from reconciler.planner.budgets.limits_in_force import targets_in_force
from reconciler.planner.inputs.devices import survey
from reconciler.planner.inputs.group_records import inherited_bundle_errors, records_for
from reconciler.planner.inputs.job_groups import with_jobs
from reconciler.planner.measured.excursions import follow_meters
from reconciler.planner.measured.meters import believable
from reconciler.planner.measured.steering import steer
from reconciler.planner.options import Options
from reconciler.planner.placement.place import place_and_power
from reconciler.planner.power.sharing import Situation
from reconciler.planner.report.assemble import describe


def plan(site: Site, ledger: Ledger, observed: Observed, now: datetime, options: Options | None = None) -> Plan:
    situation = situation_of(site, ledger, observed, now, options or Options())
    seating, power = place_and_power(situation)
    dropped = steer(situation, power)
    return describe(situation, seating, power, dropped)


def situation_of(site: Site, ledger: Ledger, observed: Observed, now: datetime, options: Options) -> Situation:
    site = with_jobs(site, ledger)
    records = records_for(site, ledger)
    if errors := inherited_bundle_errors(site, records):
        raise Refusal(errors)
    began = devices = survey(site, ledger, observed, now, recorded=options.began is not None)
    if options.began:
        found = survey(site, replace(ledger, caps=options.began.found), Observed(), now)
        began = replace(found, before=options.began.stored.on(site.layout), draw=devices.draw)
    meters = believable(site, devices, observed.meters)
    situation = Situation(
        site, ledger, now, options, devices, began, records, targets_in_force(site, ledger, now), meters
    )
    if (excursions := follow_meters(situation)) == ledger.excursions:
        return situation
    ledger = replace(ledger, excursions=excursions)
    return replace(situation, ledger=ledger, targets=targets_in_force(site, ledger, now))
