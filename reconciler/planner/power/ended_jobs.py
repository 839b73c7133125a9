"""Return the GPUs that a job has left to the pool of the group that shared them."""

import numpy as np

from reconciler.model.jobs import job_id_of
from reconciler.model.layout import UNKNOWN, Ints, Mask
from reconciler.planner.budgets.matrix import Budgets
from reconciler.planner.inputs.plan_inputs import PlanInputs
from reconciler.planner.power.claims import Claims, held_by_records


def left_by_jobs(inputs: PlanInputs) -> Mask:
    """The slots of the jobs that have ended since the last plan."""
    ended = inputs.records.keys() - inputs.site.groups.keys()
    return held_by_records(inputs.devices.layout, {name: inputs.records[name] for name in ended if job_id_of(name)})


def without_room_in_pool(claims: Claims, budgets: Budgets, caps: Ints, left: Mask) -> Mask:
    """Those of the `left` slots that have no value in `gpuLimits` and whose pool is now over its limit.

    The pool counted them at their floors while the job ran, so they start again from there.
    """
    left = left.copy()
    left[claims.slot[np.where(claims.updating, claims.limit_before_update != UNKNOWN, claims.listed)]] = False
    return left & budgets.under(budgets.pools() & budgets.over(budgets.load_of(caps)))
