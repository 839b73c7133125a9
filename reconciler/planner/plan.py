"""The planner's entry: from a site, a ledger and what was observed, to a plan."""

from dataclasses import replace
from datetime import datetime

from reconciler.model.diagnostics import Refusal
from reconciler.model.ledger import Ledger
from reconciler.model.observed import Observed
from reconciler.model.plan import Plan
from reconciler.model.site import Site
from reconciler.planner.budgets.limits_in_force import targets_in_force
from reconciler.planner.inputs.devices import device_states
from reconciler.planner.inputs.group_records import inherited_bundle_errors, records_for
from reconciler.planner.inputs.job_groups import with_jobs
from reconciler.planner.measured.excursions import follow_meters
from reconciler.planner.measured.meters import plausible_readings
from reconciler.planner.measured.steering import steer
from reconciler.planner.options import Options
from reconciler.planner.placement.place import place_and_power
from reconciler.planner.power.sharing import PlanInputs
from reconciler.planner.report.assemble import describe


def plan(site: Site, ledger: Ledger, observed: Observed, now: datetime, options: Options | None = None) -> Plan:
    inputs = gather_inputs(site, ledger, observed, now, options or Options())
    placed_groups, power = place_and_power(inputs)
    dropped = steer(inputs, power)
    return describe(inputs, placed_groups, power, dropped)


def gather_inputs(site: Site, ledger: Ledger, observed: Observed, now: datetime, options: Options) -> PlanInputs:
    site = with_jobs(site, ledger)
    records = records_for(site, ledger)
    if errors := inherited_bundle_errors(site, records):
        raise Refusal(errors)
    began = devices = device_states(site, ledger, observed, now, recorded=options.began is not None)
    if options.began:
        found = device_states(site, replace(ledger, caps=options.began.found), Observed(), now)
        began = replace(found, before=options.began.stored.on(site.layout), draw=devices.draw)
    meters = plausible_readings(site, devices, observed.meters)
    inputs = PlanInputs(
        site, ledger, now, options, devices, began, records, targets_in_force(site, ledger, now), meters
    )
    if (excursions := follow_meters(inputs)) == ledger.excursions:
        return inputs
    ledger = replace(ledger, excursions=excursions)
    return replace(inputs, ledger=ledger, targets=targets_in_force(site, ledger, now))
