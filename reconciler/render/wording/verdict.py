"""Put a verdict (compliant, unknown or over) into words, and choose the one to show for a budget."""

from math import ceil

from reconciler.model.plan import BudgetReport, Plan
from reconciler.model.reports.verdict import Assessment, Verdict
from reconciler.model.units import format_duration

HEADLINES: dict[Verdict, str] = {"compliant": "Compliant", "unknown": "Compliance unknown", "over": "Over a limit"}
WORST_FIRST: dict[Verdict, int] = {"over": 0, "unknown": 1, "compliant": 2}


def shown_verdict(budget: BudgetReport) -> Verdict:
    """Its own verdict. A load over the limit is marked `over` even where it is only planned, as in a dry run."""
    return (budget.verdict or "compliant") if budget.compliant else "over"


def is_met(budget: BudgetReport) -> bool:
    return shown_verdict(budget) == "compliant"


def is_over_by_meter(budget: BudgetReport) -> bool:
    judged = budget.verdict == "over" or budget.by_meter
    return judged and budget.measured is not None and budget.measured > budget.limit


def lacks_reading(budget: BudgetReport) -> bool:
    """Its limit is on a meter that gives no reading."""
    return budget.by_meter and budget.measured is None


def limit_on_caps(budget: BudgetReport) -> float:
    """What its `load` may reach, on either basis."""
    return budget.limit if budget.cap_limit is None else budget.cap_limit


def prediction(plan: Plan) -> str:
    """Whether the plan would meet the budgets. It says "would", so that nobody takes it for a reading."""
    over = sum(not budget.compliant for budget in plan.budgets)
    if over > 1:
        return f"{over:,} budgets would be over their limits"
    return "1 budget would be over its limit" if over else "Every budget would be within its limit"


def reading_age(assessment: Assessment) -> str:
    """Rounded up, so that no reading looks fresher than it is."""
    if assessment.oldest_reading_seconds is None:
        return "no node was read"
    return f"oldest reading {format_duration(max(ceil(assessment.oldest_reading_seconds), 1))} old"
