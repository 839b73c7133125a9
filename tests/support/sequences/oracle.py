"""Judge every write and every verdict by the simulated hardware, with none of the product's code.

The oracle sees each request at the BMC, with its sender. So it knows what each command has been shown, and what it
could not have known. Each thing that it excuses is marked `Excused`, with the reason. Times are monotonic.
"""

import json
import re
from collections import defaultdict
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from math import inf
from time import monotonic
from typing import NamedTuple

from tests.support.forks.hooks import SENDER_HEADER

TIME_SCALE = 0.25
"""How long the engine's seconds last in these commands."""
SECONDS_TO_NOTICE = 1 * TIME_SCALE
"""How long a stored limit may go unseen by a command that was running already."""
SECONDS_OF_AN_INSTANT = 2
"""Between a reading and the write or the `/status` that rests on it. Long, since the machine may be busy."""
DRAW_TOLERANCE = 1.05
_METRICS = re.compile(r"/(GPU|CPU)_(\d+)/EnvironmentMetrics$")


class Config(NamedTuple):
    limits: dict
    """By budget."""
    shared_gpu_nodes: set


@dataclass(eq=False)
class Command:
    verb: str
    configs: list
    """Those that it may be acting on. There are several only where the test cannot know which it has seen."""
    loads_at_start: dict
    started_at: float = field(default_factory=monotonic)
    thawed_at: float = -inf
    readings: dict = field(default_factory=lambda: defaultdict(list))
    """By chip, when it was shown which cap."""
    wrote_at: dict = field(default_factory=dict)
    first_raise_at: float = inf
    has_lowered_without_lock: bool = False


class Request(NamedTuple):
    command: Command
    sent_at: float
    holds_lock: bool


@dataclass(eq=False)
class Hold:
    """Also a load target that a watcher without the lock has put into the inbox."""

    element: str
    watts: int
    owner: Command
    in_force: bool = True
    """By the wall clock."""
    stored_at: float = inf
    met_at: float = inf
    """When its `limit` exited 0."""
    kept_by: set = field(default_factory=set)
    """The watchers that saw it in force before the clock jumped past its end."""

    def binds(self, command, since=inf):
        """`since`: it binds a command that was running when it was stored only if that was before this."""
        # A watcher knows of a target only once it has read the edit, which shows when it stores it or cuts for it.
        own = command is self.owner and (command.verb == "limit" or command.has_lowered_without_lock)
        known = own or self.stored_at < max(command.started_at, since)
        return known and (self.in_force or command in self.kept_by)


class Oracle:
    def __init__(self, site, totals):
        self._site, self._totals = site, totals
        self.commands, self.holds = {}, []
        self._hardware = {name: site.fleet.hardware(name) for name in site.parents}
        self._budgets = site.budget_weights()
        self._request = ContextVar("request")
        self._lowered = defaultdict(list)
        """By chip, when it fell and from which cap."""
        self._lowered_unseen = {}
        """The same, for the chips lowered by hand or by a late write that no pass has read and recorded since."""
        self._rebooted = defaultdict(list)
        """By chip, when its node rebooted and which cap it had."""
        for name, bmc in site.fleet.simulator.bmcs.items():
            bmc.answer = partial(self._answer, self._hardware[name], bmc.answer)

    @property
    def request(self):
        """The one that the simulator is serving."""
        return self._request.get()

    def loads(self, cap_of=lambda hardware, chip: hardware.limit(chip)):
        nodes = {
            name: self._site.model["overhead"] + sum(cap_of(hardware, chip) for chip in _chips(hardware))
            for name, hardware in self._hardware.items()
        }
        return {
            budget: base + sum(weight * nodes[name] for name, weight in weights.items())
            for budget, (base, weights) in self._budgets.items()
        }

    def counted_loads(self):
        """With every write that may yet land."""
        return self.loads(lambda hardware, chip: max(hardware.limit(chip), self._site.pending.get(chip, 0)))

    def nodes_under(self, budget):
        return set(self._budgets[budget][1])

    def limits(self, command, holds):
        limits = {budget: max(config.limits[budget] for config in command.configs) for budget in self._budgets}
        for hold in holds:
            limits[hold.element] = min(limits[hold.element], hold.watts)
        return limits

    def note_reboot(self, node):
        """Just before it happens."""
        hardware = self._hardware[node]
        for chip in _chips(hardware):
            self._rebooted[chip].append((monotonic(), max(hardware.limit(chip), self._site.pending.get(chip, 0))))
            self._lowered_unseen.pop(chip, None)

    def note_change_from_outside(self, chip, watts):
        """Just before a cap is set by hand, or a late write lands."""
        if watts < chip.cap:
            self._lowered[chip].append((monotonic(), chip.cap))
            self._lowered_unseen[chip] = monotonic(), max(chip.cap, self._lowered_unseen.get(chip, (0, 0))[1])

    def note_recorded(self, command):
        """It has ended well, so the ledger has what it read."""
        self._lowered_unseen = {
            chip: (at, cap) for chip, (at, cap) in self._lowered_unseen.items() if not _readings(command, chip, at)
        }

    def check_write(self, node, chip, watts):
        """Just before the BMC stores it, or keeps it to land later."""
        hardware, request, now = self._hardware[node], self.request, monotonic()
        command, before = request.command, hardware.limit(chip)
        after = min(watts, hardware.maximum(chip)) if hardware.is_enabled(chip) else before
        what = f"{command.verb} wrote {watts} W over {before} W on {node}"
        self._totals["writes"] += 1
        try:
            if not request.holds_lock:
                self._check_write_without_lock(request, chip, watts, before, what)
            elif after > before and not self._was_meant_to_lower(request, chip, after):
                self._check_raise(request, node, chip, after, what)
        finally:
            command.wrote_at[chip] = now
            if after < before:
                self._lowered[chip].append((now, before))

    def check_verdict(self, command, outcome):
        """Of a command that has ended."""
        verdict = outcome.report["verdict"]
        assert command.verb != "limit" or outcome.code or verdict == "compliant", f"limit exited 0 on {verdict}"
        self._totals[f"verdict {verdict}"] += verdict is not None
        if verdict == "compliant":
            limits = self.limits(command, [hold for hold in self.holds if hold.binds(command, -inf)])
            over = _over(self._loads_as_read(command, inf), limits)
            assert not over, f"{command.verb} said compliant with {over}"

    def check_status(self, command, status, asked_at):
        """Whether a watcher's `/status` has caught up. By the limits that it shows itself, it must be right at once."""
        if status["verdict"] != "compliant":
            return True
        self._totals["/status compliant"] += 1
        # Excused: `/status` is worked out beside the loop, and so may rest on the readings of an instant ago.
        loads = self._loads_as_read(command, asked_at - SECONDS_OF_AN_INSTANT)
        shown = {budget["name"]: budget["limit"] + 1e-6 for budget in status["budgets"] if budget["name"] in loads}
        assert not (over := _over(loads, shown)), f"/status said compliant with {over}"
        limits = self.limits(command, [hold for hold in self.holds if hold.binds(command, asked_at)])
        return not _over(self._loads_as_read(command, inf), limits)

    def _check_write_without_lock(self, request, chip, watts, before, what):
        command = request.command
        self._totals["writes without the lock"] += 1
        command.has_lowered_without_lock = True
        read = [
            cap for at, cap in command.readings[chip] if at > command.thawed_at or request.sent_at < command.thawed_at
        ]
        assert read, f"{what} without the lock, and without reading it first"
        assert watts <= max(read), f"{what} without the lock, above its readings {read}"
        if watts > before:
            recent = self._recent_readings(request, chip)
            # Excused: two processes that lower one GPU in the same instant can leave it at the higher of their values.
            assert watts <= max([self._cap_when_sent(request, chip), *recent]), f"{what} without the lock"
            self._totals["excused: lowered in the same instant"] += 1

    def _was_meant_to_lower(self, request, chip, watts):
        # Excused: the same instant again. The other lowering landed after this one was sent, or after its reading.
        if watts < max([self._cap_when_sent(request, chip), *self._recent_readings(request, chip)[-1:]]):
            self._totals["excused: lowered in the same instant"] += 1
            return True
        # Excused: until the next read, a cap just lowered by hand can be raised to its grant.
        at, cap = self._lowered_unseen.get(chip, (inf, 0))
        if watts < cap and not _readings(request.command, chip, at, request.sent_at):
            self._totals["excused: lowered by hand"] += 1
            return True
        return False

    def _check_raise(self, request, node, raised, watts, what):
        command, sent_at = request.command, request.sent_at
        self._totals["raises"] += 1
        under_way_at = max(min(command.first_raise_at, sent_at), sent_at - SECONDS_TO_NOTICE)

        def counted(hardware, chip):
            cap = max(watts if chip is raised else hardware.limit(chip), self._site.pending.get(chip, 0))
            # Excused: a node that rebooted when the raises were on their way already.
            cap = min([cap, *(had for at, had in self._rebooted[chip] if at > under_way_at and chip is not raised)])
            # A GPU that has not obeyed its lowering yet counts at its draw.
            draw = 0 if chip.cpu or chip is raised else hardware.draw(chip)
            return round(draw) if draw > hardware.limit(chip) * DRAW_TOLERANCE and draw > cap else cap

        # Excused: a hold that was stored less than a second before the raise was sent, unless `limit` has said since
        # that it is met.
        holds = [
            hold
            for hold in self.holds
            if hold.binds(command, inf if hold.met_at < inf else sent_at - SECONDS_TO_NOTICE)
        ]
        self._totals["raises under a hold"] += bool(holds)
        limits = {name: limit for name, limit in self.limits(command, holds).items() if node in self.nodes_under(name)}
        # Excused: a shared-GPU update under an overloaded element may return to the load that it began with.
        if any(node in config.shared_gpu_nodes for config in command.configs):
            limits = {name: max(limit, command.loads_at_start[name]) for name, limit in limits.items()}
        assert not (over := _over(self.loads(counted), limits)), f"{what}, which left {over}"

    def _cap_when_sent(self, request, chip):
        return max((cap for at, cap in self._lowered[chip] if at > request.sent_at), default=0)

    def _recent_readings(self, request, chip):
        """Those of the instant before it was sent, and since its sender last wrote the chip or stood still."""
        command, sent_at = request.command, request.sent_at
        thawed_at = command.thawed_at if command.thawed_at < sent_at else -inf
        since = max(sent_at - SECONDS_OF_AN_INSTANT, thawed_at, command.wrote_at.get(chip, -inf))
        return _readings(command, chip, since, sent_at)

    def _loads_as_read(self, command, since):
        """Excused: a cap that has risen since it was last read. One that was never read counts as it is."""

        def lowest_seen(hardware, chip):
            earlier = _readings(command, chip, -inf, since)[-1:]
            return min([hardware.limit(chip), *earlier, *_readings(command, chip, since)])

        return self.loads(lowest_seen)

    async def _answer(self, hardware, answer, request):
        name, sent_at, holds_lock = request.headers[SENDER_HEADER].split()
        command = self.commands[name]
        self._request.set(Request(command, float(sent_at), holds_lock == "1"))
        if request.method == "PATCH" and (chip := _chip_at(hardware, request.path)):
            is_raise = json.loads(await request.read())["PowerLimitWatts"]["SetPoint"] > chip.cap
            command.first_raise_at = min(command.first_raise_at, float(sent_at) if is_raise else inf)
        response = await answer(request)
        if request.method == "GET" and b"PowerLimitWatts" in (response.body or b""):
            for path in _paths_with_limits(json.loads(response.body)):
                chip = _chip_at(hardware, path)
                command.readings[chip].append((monotonic(), hardware.limit(chip)))
        return response


def _chips(hardware):
    return (*hardware.gpus, *hardware.cpus)


def _chip_at(hardware, path):
    if found := _METRICS.search(path):
        return (hardware.gpus if found[1] == "GPU" else hardware.cpus)[int(found[2])]
    return None


def _paths_with_limits(body):
    if isinstance(body, dict) and "PowerLimitWatts" in body:
        yield body["@odata.id"]
    elif isinstance(body, dict | list):
        for part in body.values() if isinstance(body, dict) else body:
            yield from _paths_with_limits(part)


def _readings(command, chip, since, until=inf):
    return [cap for at, cap in command.readings[chip] if since < at <= until]


def _over(loads, limits):
    over = (name for name, limit in limits.items() if loads[name] > limit)
    return ", ".join(f"{name} at {float(loads[name]):.0f} W of {float(limits[name]):.0f} W" for name in over)
