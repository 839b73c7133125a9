"""Choose the borrowers that must go so that a request within its guarantee can run."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice

from reconciler.planner.placement.quota import Guarantees
from reconciler.planner.placement.state.capacity import Type
from reconciler.planner.placement.state.gpu_requests import Want

Turn = tuple[bool, int, int, str]


@dataclass(eq=False)
class Tally:
    """What each group and tenant uses. Optional replicas are left out: they give way to any request."""

    guarantees: Guarantees
    groups: dict[Want, Counter[Type]] = field(default_factory=dict)
    _tenants: Counter[tuple[str | None, Type]] = field(default_factory=Counter)

    def set(self, want: Want, use: Counter[Type]) -> None:
        self._tenants.subtract({(want.tenant, kind): count for kind, count in self.groups.pop(want, {}).items()})
        self._tenants.update({(want.tenant, kind): count for kind, count in use.items()})
        if use:
            self.groups[want] = use

    def above(self, tenant: str | None, kind: Type) -> int:
        """How far a tenant is above its guarantee; negative below it. No tenant borrows nothing."""
        return self._tenants[tenant, kind] - self.guarantees.get(tenant, {}).get(kind, 0) if tenant else 0

    def more(self, want: Want) -> Counter[Type]:
        if want.resource and want not in self.groups:
            return +Counter(dict.fromkeys(want.needs, want.least * want.smallest))
        return want.needs - self.groups.get(want, Counter())

    def within_guarantee(self, want: Want) -> bool:
        return bool(want.tenant) and all(self.above(want.tenant, kind) + n <= 0 for kind, n in self.more(want).items())

    def turn(self, want: Want) -> Turn:
        """Requests are served in this order."""
        borrowing = sum(max(self.above(want.tenant, kind), 0) for kind in want.needs)
        return not self.within_guarantee(want), borrowing, want.group.spec.priority, want.name


def victims_for(
    tally: Tally, want: Want, near: Callable[[Want], bool], suffice: Callable[[Sequence[Want]], bool]
) -> list[Want] | None:
    """The fewest to go, by the order of reclaim; None where no lawful choice would do.

    `near` tells the groups whose going could be of any use.
    """
    kinds = list(tally.more(want))
    above = {
        tenant: {kind for kind in kinds if not tenant or tally.above(tenant, kind) > 0}
        for tenant in {other.tenant for other in tally.groups}
    }
    borrowers = [
        other
        for other, used in tally.groups.items()
        if other is not want and not above[other.tenant].isdisjoint(used) and near(other)
    ]
    use = {other: Counter({kind: tally.groups[other][kind] for kind in kinds}) for other in borrowers}
    order = _in_order(tally, borrowers, use)
    ordered: list[Want] = []
    # Twice as many each time, since trying a release costs as much as it releases.
    while more := list(islice(order, len(ordered) or 1)):
        if suffice(ordered + more):
            count = bisect_left(range(1, len(more)), True, key=lambda count: suffice(ordered + more[:count])) + 1
            return _spare(ordered + more[:count], suffice)
        ordered += more
    if len(ordered) == len(borrowers) or not suffice(borrowers):
        return None
    # The order stopped at a tenant's guarantee before it reached the groups that are really in the way.
    everyone = ordered + [other for other in sorted(borrowers, key=_least_important) if other not in ordered]
    for attempt in (everyone, everyone[::-1]):
        victims = _spare(attempt, suffice)
        if _lawful(tally, victims, use):
            return victims
    return None


def _least_important(want: Want) -> tuple[int, int, str]:
    return -want.group.spec.priority, -want.since, want.name


def _in_order(tally: Tally, borrowers: Sequence[Want], use: Mapping[Want, Counter[Type]]) -> Iterator[Want]:
    queues: dict[str | None, list[Want]] = {}
    for other in sorted(borrowers, key=_least_important):
        queues.setdefault(other.tenant, []).append(other)
    last = queues.pop(None, [])
    above = {
        tenant: Counter({kind: tally.above(tenant, kind) for kind in use[queue[0]]}) for tenant, queue in queues.items()
    }
    while queues:
        tenant = min(queues, key=lambda tenant: (-(+above[tenant]).total(), _least_important(queues[tenant][0])))
        victim = queues[tenant].pop(0)
        if use[victim] & +above[tenant]:
            above[tenant].subtract(use[victim])
            yield victim
        if not queues[tenant]:
            del queues[tenant]
    yield from last


def _spare(victims: list[Want], suffice: Callable[[Sequence[Want]], bool]) -> list[Want]:
    for victim in victims[::-1]:
        if suffice(others := [other for other in victims if other is not victim]):
            victims = others
    return victims


def _lawful(tally: Tally, victims: Sequence[Want], use: Mapping[Want, Counter[Type]]) -> bool:
    """Whether, smallest first, each would go while its tenant is still above its guarantee."""
    gone: Counter[tuple[str | None, Type]] = Counter()
    for victim in sorted(victims, key=lambda victim: use[victim].total()):
        tenant = victim.tenant
        if tenant and not any(n and tally.above(tenant, kind) > gone[tenant, kind] for kind, n in use[victim].items()):
            return False
        gone.update({(tenant, kind): count for kind, count in use[victim].items()})
    return True
