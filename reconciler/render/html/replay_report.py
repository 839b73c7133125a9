"""The report of a rehearsal: one file that loads nothing and runs no script."""

import numpy as np

from reconciler.model.reports.replay import Replay
from reconciler.model.units import format_duration
from reconciler.render.html.chart import power_scale, stairs, time_ticks
from reconciler.render.html.templating import page_template, stylesheet
from reconciler.render.replay_summary import basis, budget_summaries, group_summaries, verdict


def replay_page(rehearsal: Replay) -> str:
    template = page_template(
        "rehearsal.html",
        stylesheet("status.css") + stylesheet("rehearsal.css"),
        duration=format_duration,
        stairs=lambda values, top, columns: stairs(rehearsal.elapsed, values, top, columns),
    )
    return template.render(
        rehearsal=rehearsal,
        verdict=verdict(rehearsal),
        basis=basis(rehearsal),
        budgets=budget_summaries(rehearsal),
        groups=[group for group in group_summaries(rehearsal) if group.requested],
        power_scale=power_scale,
        times={size: time_ticks(rehearsal.passes, most) for size, most in (("wide", 8), ("half", 4))},
        flags=lambda mask: np.asarray(mask, dtype=float),
    )
