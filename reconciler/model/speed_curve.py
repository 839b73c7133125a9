"""Estimate a GPU's speed at a cap, from a bundle's `throughput` points."""

from bisect import bisect_left
from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise

from reconciler.model.documents.throughput import CurvePoint, out_of_order
from reconciler.model.units import Percent, exact


@dataclass(frozen=True, slots=True)
class SpeedCurve:
    """Straight lines between the points. The first point is no speed at no watts, and past the last it is flat."""

    watts: tuple[Fraction, ...]
    speeds: tuple[Fraction, ...]

    def speed_at(self, cap: int) -> Fraction:
        above = bisect_left(self.watts, cap, 1)
        if above == len(self.watts):
            return self.speeds[-1]
        along = (cap - self.watts[above - 1]) / (self.watts[above] - self.watts[above - 1])
        return self.speeds[above - 1] + along * (self.speeds[above] - self.speeds[above - 1])

    def lowest_cap_within(self, slowdown: float, minimum: int, request: int) -> int:
        """The lowest whole watt that is at most so many percent slower than the request."""
        needed = self.speed_at(request) * (1 - exact(slowdown) / 100)
        return minimum + bisect_left(range(minimum, request), needed, key=self.speed_at)


def speed_curve(points: tuple[CurvePoint, ...], maximum: int) -> tuple[SpeedCurve, str | None]:
    """The curve of a GPU with this maximum, and what is wrong if its points in watts and in percent disagree."""

    def watts(point: CurvePoint) -> Fraction:
        return exact(point.cap.value) * maximum / 100 if isinstance(point.cap, Percent) else Fraction(point.cap)

    ordered = sorted(points, key=watts)
    problems = (out_of_order(lower, higher, watts(lower) == watts(higher)) for lower, higher in pairwise(ordered))
    curve = SpeedCurve(
        (Fraction(0), *map(watts, ordered)), (Fraction(0), *(exact(point.speed.value) / 100 for point in ordered))
    )
    return curve, next(filter(None, problems), None)
