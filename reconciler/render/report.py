"""The report of a rehearsal: one file that loads nothing and runs no script."""

from base64 import b64encode
from hashlib import sha256
from importlib.resources import files

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from reconciler.model.rehearsal import Rehearsal
from reconciler.model.units import format_duration, format_time, format_watts
from reconciler.render import phrases
from reconciler.render.chart import power_scale, stairs, time_ticks
from reconciler.render.rehearsal import basis, budget_summaries, group_summaries, verdict


def rehearsal_page(rehearsal: Rehearsal) -> str:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        finalize=lambda value: phrases.visible(value) if type(value) is str else value,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        counted=phrases.count,
        duration=format_duration,
        revision=phrases.revision_text,
        shorten=phrases.shorten,
        stairs=lambda values, top, columns: stairs(rehearsal.elapsed, values, top, columns),
        time=format_time,
        watts=format_watts,
    )
    folder = files(__package__) / "templates"
    style = "".join((folder / name).read_text(encoding="utf-8") for name in ("status.css", "rehearsal.css"))
    return environment.get_template("rehearsal.html").render(
        rehearsal=rehearsal,
        verdict=verdict(rehearsal),
        basis=basis(rehearsal),
        budgets=budget_summaries(rehearsal),
        groups=[group for group in group_summaries(rehearsal) if group.requested],
        power_scale=power_scale,
        times={size: time_ticks(rehearsal.passes, most) for size, most in (("wide", 8), ("half", 4))},
        flags=lambda mask: np.asarray(mask, dtype=float),
        style=Markup(style),
        style_digest=b64encode(sha256(style.encode()).digest()).decode(),
    )
