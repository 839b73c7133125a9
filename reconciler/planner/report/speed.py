"""Estimate each group's speed from its `throughput` curve."""

import numpy as np

from reconciler.model.layout import Ints, Mask
from reconciler.planner.power.claims import Claims

_PLACES = 4


def estimated_speeds(claims: Claims, among: Mask, caps: Ints, requests: Ints) -> list[float | None]:
    """For each group, its speed at these caps as a share of that at these requests. Both are given for each claim."""
    count, curves = len(claims.groups), [policy.curve for policy in claims.policies]
    if not any(curves):
        return [None] * count
    places = np.flatnonzero(among & (claims.from_policy([curve is not None for curve in curves]) > 0))
    group, policy = claims.group_of[places], claims.policy_of[places]
    watts = np.stack((np.minimum(caps, requests)[places], requests[places]))
    speeds = np.zeros(watts.shape)
    for number, curve in enumerate(curves):
        if curve:
            mine = policy == number
            speeds[:, mine] = np.interp(watts[:, mine], np.array(curve.watts, float), np.array(curve.speeds, float))

    in_lockstep = np.zeros(count, dtype=bool)
    in_lockstep[group[claims.lockstep[places]]] = True
    slowest = np.full((2, count), np.inf)
    for row in range(2):
        np.minimum.at(slowest[row], group, speeds[row])
    now, full = np.where(in_lockstep, slowest, [np.bincount(group, row, count) for row in speeds]).tolist()
    return [round(speed / most, _PLACES) if most else None for speed, most in zip(now, full, strict=True)]
