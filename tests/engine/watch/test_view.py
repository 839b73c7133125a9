"""What stays on show between sweeps."""

import pytest

from reconciler.engine.watch.reporting.log import WatchLog
from reconciler.engine.watch.reporting.view import WatchStatus
from tests.support.planning.plans import budget, group, plan


@pytest.mark.parametrize(("swept", "shown"), [(False, (4000, [500])), (True, (None, None))])
def test_draws_stay_until_the_next_sweep(swept, shown):
    view = WatchStatus(WatchLog())
    measured = plan(budgets=[budget()], groups={"batch": group(measured_watts=4000)})
    node = next(iter(measured.site.nodes))
    view.passed(plan(budgets=measured.budgets, groups=measured.groups, draw={node: [500]}), [], 0, swept=True)
    view.passed(plan(budgets=[budget(load=700)], groups={"batch": group()}), [], 0, swept=swept)
    (rack,) = view.plan.budgets
    assert (view.plan.groups["batch"].measured_watts, view.plan.draw.get(node)) == shown
    assert rack.load == 700
