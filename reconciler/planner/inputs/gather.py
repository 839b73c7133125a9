"""Join the config, the ledger and the readings into the inputs of a plan."""

from dataclasses import replace
from datetime import datetime

from reconciler.model.diagnostics import Refusal
from reconciler.model.ledger import Ledger
from reconciler.model.observed import MeterReading, Observed
from reconciler.model.site import Site
from reconciler.planner.budgets.limits_in_force import measured_limits, targets_in_force, with_outages
from reconciler.planner.budgets.matrix import element_budgets
from reconciler.planner.inputs.devices import device_states
from reconciler.planner.inputs.group_records import inherited_bundle_errors, records_for
from reconciler.planner.inputs.job_groups import with_jobs
from reconciler.planner.inputs.plan_inputs import PlanInputs
from reconciler.planner.measured.excursions import follow_meters
from reconciler.planner.measured.meters import plausible_readings
from reconciler.planner.options import Options


def gather_inputs(site: Site, ledger: Ledger, observed: Observed, now: datetime, options: Options) -> PlanInputs:
    site = with_outages(with_jobs(site, ledger), ledger, now)
    records = records_for(site, ledger)
    if errors := inherited_bundle_errors(site, records):
        raise Refusal(errors)
    began = devices = device_states(site, ledger, observed, now, recorded=options.began is not None)
    if options.began:
        found = device_states(site, replace(ledger, caps=options.began.found), Observed(), now)
        began = replace(found, before=options.began.stored.on(site.layout), draw=devices.draw)
    meters = dict[str, MeterReading]()
    if observed.meters:
        meters = plausible_readings(
            site, site.cache.get(site, element_budgets), devices.uncapped, devices.draw, observed.meters
        )
    limits = targets_in_force(site, ledger, now), measured_limits(site, ledger, now)
    demand = observed.demand if options.measured else None
    inputs = PlanInputs(
        site, ledger, now, options, devices, began, records, *limits, meters, demand, observed.jobs_unknown
    )
    if (excursions := follow_meters(inputs)) == ledger.excursions:
        return inputs
    ledger = replace(ledger, excursions=excursions)
    return replace(inputs, ledger=ledger, targets=targets_in_force(site, ledger, now))
