"""Word what a change would cost the groups, the same way in text and in Markdown."""

from reconciler.model.reports.group_cost import GroupCost
from reconciler.model.reports.target_preview import TargetPreview
from reconciler.model.units import format_time, format_watts
from reconciler.render.wording.phrases import speed_text


def speed_change_text(cost: GroupCost) -> str:
    """Empty without a curve."""
    if cost.throughput_before is None or cost.throughput_after is None:
        return ""
    return f"{speed_text(cost.throughput_before)} → {speed_text(cost.throughput_after)}"


def preview_text(preview: TargetPreview) -> str:
    """One sentence. It holds users' text, so it needs escaping."""
    if preview.limit is None:
        what = f"makes room for an outage of {preview.element}"
    else:
        load = f"{format_watts(preview.load_before)} → {format_watts(preview.load)}"
        what = f"limits {preview.element} to {format_watts(preview.limit)} (load {load})"
    outcome = ", and cannot be met" if not preview.met else "" if preview.costs else ", and slows nobody"
    return f"At {format_time(preview.start)}, {preview.name} {what}{outcome}"
