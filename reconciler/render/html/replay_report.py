"""Render the report of `simulate` as one HTML file that loads nothing and runs no script."""

import numpy as np

from reconciler.model.reports.replay import Replay
from reconciler.model.units import format_duration
from reconciler.render.html.chart import power_scale, stairs, time_ticks
from reconciler.render.html.templating import page_template, stylesheet
from reconciler.render.replay_summary import budget_summaries, description, group_summaries, verdict
from reconciler.render.wording.phrases import speed_text


def replay_page(replay: Replay) -> str:
    template = page_template(
        "replay.html",
        stylesheet("status.css") + stylesheet("replay.css"),
        duration=format_duration,
        speed=speed_text,
        stairs=lambda values, top, columns: stairs(replay.elapsed, values, top, columns),
    )
    return template.render(
        replay=replay,
        verdict=verdict(replay),
        description=description(replay),
        budgets=budget_summaries(replay),
        groups=[group for group in group_summaries(replay) if group.requested],
        power_scale=power_scale,
        times={size: time_ticks(replay.passes, most) for size, most in (("wide", 8), ("half", 4))},
        flags=lambda mask: np.asarray(mask, dtype=float),
    )
