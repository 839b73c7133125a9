"""Give the groups their GPUs and their power."""

from reconciler.planner.placement.seating import Seating
from reconciler.planner.power import Power, Situation, share_power


def place_and_power(situation: Situation) -> tuple[Seating, Power]:
    wanted = {name: group.members for name, group in situation.site.groups.items() if group.spec.active}
    seating = Seating(wanted, dict(situation.records))
    return seating, share_power(situation, seating.wanted, seating.records)
