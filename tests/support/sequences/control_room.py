"""A hall in which several commands run at once under the oracle, with a clock and a state that can go wrong."""

import json
import time
from collections import deque
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from math import inf
from signal import SIGCONT, SIGKILL, SIGTERM
from urllib.parse import urlsplit

from tests.support.forks.process import QUICK_RETRIES, Clock, Process
from tests.support.sequences.oracle import TIME_SCALE, Command, Config, Hold, Oracle
from tests.support.services.bmcs import bmcs
from tests.support.sites.checked_hall import Hall

HOLD_SECONDS = 3 * 3600
PATIENCE = 30
"""Seconds after which what has not happened is taken never to."""


@contextmanager
def control_room(folder, parents, model, totals, **options):
    with bmcs(list(parents), model, **options) as fleet, closing(Clock()) as clock:
        site = ControlRoom(folder, fleet, model, parents, clock, totals)
        try:
            yield site
        finally:
            for process in site.running:
                process.signal(SIGKILL)
                process.wait()


class ControlRoom(Hall):
    def __init__(self, folder, fleet, model, parents, clock, totals):
        super().__init__(folder, fleet, model, parents, 0)
        self._clock, self._totals = clock, totals
        self.oracle = None
        self.running = []
        self.processes = {}
        """All that were started, by the oracle's record of each."""
        self.configs = []
        """The last one known to be applied, and those written since."""
        self.on_write = None
        """Called with the request and the write, when that is stored and before it is answered."""
        self.log = deque(maxlen=150)
        """The latest writes, and the start and end of each command."""
        self._file_size = None
        self._hold_ends, self._orders = {}, {}
        self._began_at = time.monotonic()
        (folder / "disk").mkdir(parents=True)
        self.state.symlink_to("disk")

    def open(self):
        """Once the elements have their parents."""
        self.oracle = Oracle(self, self._totals)

    def command(self, process):
        return self.oracle.commands[process.name]

    def write_config(self):
        groups = [spec for spec in self._all("ResourceGroup") if "gpuLimits" in spec]
        shared = {member["node"] for spec in groups for member in spec["members"]}
        config = Config({name: limit for name, _, limit in super().budgets()}, shared)
        for configs in (self.configs, *(self.command(process).configs for process in self.watchers)):
            configs += [config] * (config not in configs[-1:])
        return super().write_config()

    def budgets(self, only=None):
        for name, load, limit in super().budgets(only):
            held = [hold.watts for hold in self.oracle.holds if hold.element == name and hold.in_force]
            yield name, load, min([limit, *held])

    @property
    def watchers(self):
        return [process for process in self.running if self.command(process).verb == "watch"]

    def start(self, verb, *more, reuse=False, **instants):
        """Only `apply` and `watch` are given the config as it has been edited."""
        if verb in ("apply", "watch"):
            self.write_config()
        name = f"{verb}-{len(self.processes)}"
        configs = self.configs[-1:] if verb in ("apply", "status", "plan") else list(self.configs)
        self.oracle.commands[name] = command = Command(verb, configs, self.oracle.counted_loads())
        self.processes[command] = process = Process(name, reuse=reuse)
        self.running.append(process)
        if self._file_size is not None:
            process.limit_file_size(self._file_size)
        self._note(f"{name} starts {more}")
        arguments = [verb, *more, self.config, "--state", self.state, "--output", "json"]
        process.begin(arguments, self._clock, waits=QUICK_RETRIES, time_scale=TIME_SCALE, **instants)
        return process

    def run(self, verb, *more, **instants):
        return self.finish(self.start(verb, *more, reuse=True, **instants))

    def start_watcher(self, interval, **instants):
        return self.start("watch", "--interval", interval, "--poll", "0.3s", "--listen", 0, **instants)

    def start_limit(self, element, watts, *, lock_timeout=0.4, reuse=False):
        """With None for `watts`, it clears the hold."""
        # The hold that it replaces is no longer owed from now on, except as far as the new one is as low.
        for hold in [hold for hold in self.oracle.holds if hold.element == element]:
            if watts is None:
                self.oracle.holds = [other for other in self.oracle.holds if other is not hold]
            else:
                hold.watts = max(hold.watts, watts)
        order = ["--clear"] if watts is None else [watts, "--for", f"{HOLD_SECONDS}s", "--reason", "test"]
        process = self.start("limit", element, *order, "--lock-timeout", f"{lock_timeout}s", reuse=reuse)
        if watts is not None:
            self._hold_ends[self.expect_stored(process, "set-hold", element, watts)] = self.ahead + HOLD_SECONDS
        return process

    def expect_stored(self, process, kind, element, watts):
        """A lower limit that binds every command once this process has put that kind of message into the inbox."""
        self.oracle.holds.append(hold := Hold(element, watts, self.command(process)))
        self._orders[hold] = process, kind
        return hold

    def signal(self, number=SIGKILL):
        """To the sender of the write that is being stored."""
        self.processes[self.oracle.request.command].signal(number)

    def thaw(self, process):
        self.command(process).thawed_at = time.monotonic()
        self._note(f"{process.name} is thawed")
        process.signal(SIGCONT)

    def finish(self, process):
        self.until(lambda: process not in self.running, f"{process.name} to end", waiting_on=process)
        return process.outcome

    def stop(self, process, number=SIGTERM):
        process.signal(number)
        return self.finish(process)

    def until(self, condition, what, waiting_on=None):
        """Meanwhile, every command that ends is judged, and so is what the watchers show."""
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert time.monotonic() < deadline, f"waited in vain for {what}; the caps are {self.caps()}"
            if waiting_on:
                waiting_on.poll(0.04)
            else:
                time.sleep(0.02)
            self._look_around()

    def status(self, watcher):
        """What `/status` shows, once it has caught up with the hardware. None before then."""
        listening = next((line for line in watcher.stderr.split("\n")[:-1] if '"listening"' in line), None)
        if not listening or watcher.is_frozen:
            return None
        asked_at = time.monotonic()
        # It may freeze or end before it has answered.
        with closing(HTTPConnection(urlsplit(json.loads(listening)["url"]).netloc, timeout=0.3)) as connection:
            try:
                connection.request("GET", "/status")
                reply = connection.getresponse()
                body = reply.read()
            except OSError:
                return None
        status = json.loads(body) if reply.status == 200 else None
        return status if status and self.oracle.check_status(self.command(watcher), status, asked_at) else None

    @property
    def lock_is_free(self):
        return not (self.folder / "disk" / "lock").read_text()

    def set_clock(self, ahead):
        self.ahead = ahead
        self._clock.set(ahead)
        for hold, end in self._hold_ends.items():
            if ahead < end and not hold.in_force:
                hold.stored_at = max(hold.stored_at, time.monotonic())
            hold.in_force = ahead < end

    def fill_state(self, file_size):
        """No command can make a file longer than this. None ends that."""
        self._file_size = file_size
        for process in self.running:
            process.limit_file_size(file_size)

    def lose_state(self, lost=True):
        """Its path leads to something that is no folder, as it does to nothing usable when a mount is lost."""
        (self.folder / "link").symlink_to("config/site.yaml" if lost else "disk")
        (self.folder / "link").replace(self.state)

    def reboot(self, node):
        self.oracle.note_reboot(node)
        self.fleet.fault(node, "reboot")
        self._note(f"{node} reboots to {self.fleet.caps(node)}")
        for gpu in self.fleet.hardware(node).gpus:
            self.pending.pop(gpu, None)

    def set_by_hand(self, node, caps):
        for gpu, watts in zip(self.fleet.hardware(node).gpus, caps, strict=True):
            self.oracle.note_change_from_outside(gpu, watts)
            self.pending.pop(gpu, None)
        self.fleet.set_caps(node, caps)

    def land(self):
        for chip, watts in self.pending.items():
            self.oracle.note_change_from_outside(chip, watts)
        self._note(f"{list(self.pending.values())} land")
        super().land()

    def _look_around(self):
        for process in self.running:
            process.poll()
        for hold, (process, kind) in list(self._orders.items()):
            if kind in process.stored_at:
                self._hold_is_stored(hold, process.stored_at[kind])
        for process in [process for process in self.running if process.outcome]:
            self.running.remove(process)
            self._judge(process, process.outcome, self.command(process))
        for watcher in self.watchers:
            self.status(watcher)
        if self.fleet.errors:
            raise self.fleet.errors[0]

    def _hold_is_stored(self, hold, at):
        hold.stored_at, (_, kind) = at, self._orders.pop(hold)
        if kind == "set-hold":
            self.oracle.holds = [old for old in self.oracle.holds if old is hold or old.element != hold.element]

    def _judge(self, process, outcome, command):
        self._note(f"{process.name} exits {outcome.code} {self.caps()}")
        assert "Traceback" not in outcome.stderr, outcome.stderr
        if outcome.code < 0:
            self._serve_what_was_sent()
        if outcome.code < 0 or command.verb == "watch":
            return
        self._note(f"    {outcome.report['verdict']}: {[found['message'] for found in outcome.report['diagnostics']]}")
        self.oracle.check_verdict(command, outcome)
        recorded = outcome.code in (0, 3) and not outcome.said() & {"interrupted", "hold-not-stored"}
        for hold in [hold for hold in self.oracle.holds if hold.owner is command and recorded]:
            if hold in self._orders:  # A pass of its own has put it straight into the ledger.
                self._hold_is_stored(hold, time.monotonic())
            hold.met_at = inf if outcome.code else time.monotonic()
        if recorded and command.verb == "apply" and not self.running:
            self.oracle.note_recorded(command)
            self.configs = self.configs[self.configs.index(command.configs[0]) :]

    def _serve_what_was_sent(self):
        deadline = time.monotonic() + (0.05 if self.running else 1)
        while time.monotonic() < deadline and self._connected():
            time.sleep(0.001)

    def _note(self, line):
        self.log.append(f"{time.monotonic() - self._began_at:7.3f} {line}")

    def _store(self, name, store, chip, watts, **how):
        command, sent_at, holds_lock = self.oracle.request
        hardware = self.fleet.hardware(name)
        self._note(
            f"{self.processes[command].name}: {name}/{[*hardware.gpus, *hardware.cpus].index(chip)} "
            f"{hardware.limit(chip)} -> {watts}, sent at {sent_at - self._began_at:.3f}"
            + ", without the lock" * (not holds_lock)
            + ", to land late" * bool(self.delays[name] and not chip.cpu)
        )
        try:
            self.oracle.check_write(name, chip, watts)
        except Exception as broken:
            self._note(f"    {broken}")
            self.fleet.errors.append(broken)
        super()._store(name, store, chip, watts, **how)

    def _stored(self, write):
        super()._stored(write)
        if self.on_write:
            self.on_write(self.oracle.request, write)

    def _check(self, node):
        """The oracle has done that."""
