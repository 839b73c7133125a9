"""The parts of a sequence in which a limit must be met while something is in the way, with several commands at once.

Each begins on a healthy site that has converged, and ends with no command running. They wait for what must happen
first, such as a cut while the lock's holder is still frozen, and never for a number of seconds.
"""

import signal
from functools import partial
from itertools import count

STATE_TROUBLES = ["lost", "full", "nearly full"]
GPU_MINIMUM = 200


class Emergency:
    def __init__(self, sequence):
        self.sequence, self.site, self.dice = sequence, sequence.site, sequence.dice
        self.fleet, self.oracle = sequence.fleet, sequence.site.oracle
        self._edits = count()
        self._out_of_reach = set()
        """Nodes that no command can be expected to lower just now."""

    def limit_behind_a_frozen_apply(self):
        self._edit_groups()
        holder, gate = self._freeze(partial(self.site.start, "apply", "--yes"))
        self._meddle()
        self._hold_and_see_the_cut("cuts by limit behind a frozen holder" if holder.is_frozen else "")
        self._thaw_or_kill(holder, gate)
        self._end()

    def limit_behind_a_frozen_watcher(self):
        holder, gate = self._freeze(self._watch_an_edit)
        self._meddle()
        self._hold_and_see_the_cut("cuts by limit behind a frozen holder" if holder.is_frozen else "")
        self._thaw_or_kill(holder, gate)
        self._end()

    def watcher_behind_a_frozen_holder(self):
        site, second = self.site, None
        if self.dice.random() < 0.5:
            self._edit_groups()
            holder, gate = self._freeze(partial(site.start, "apply", "--yes"))
        else:
            holder, gate = self._freeze(self._watch_an_edit)
        if self.dice.random() < 0.5:
            second = self._start_watcher()
        self._meddle(seen=bool(second))
        element, watts = self._add_target()
        second = second or self._start_watcher(wait=False)
        target = site.expect_stored(second, "set-pending-targets", element, watts)
        self._see_the_cut(second, target, "cuts by watch behind a frozen holder" if holder.is_frozen else "")
        self._thaw_or_kill(holder, gate)
        self._end()
        self.oracle.holds.remove(target)

    def limit_during_a_pass(self):
        """One of the holder's writes, or of its reads after a write, is kept waiting."""
        site, dice = self.site, self.dice
        if dice.random() < 0.6:
            self._edit_groups()
            gate = self._hold_a_request(dice.choice(["PATCH", "PATCH", "GET"]))
            holder = site.start("apply", "--yes")
        else:
            gate = self._hold_a_request("PATCH")
            holder = self._watch_an_edit()
        site.until(lambda: gate.waiting or self._is_idle(holder), "the pass to write or end")
        if gate.waiting:
            self.sequence.drew("limits during a pass", gate.waiting)
        self._out_of_reach.update(held.name for held in gate.waiting)
        if not gate.waiting:
            gate.release()
        limit = self.sequence.start_holding()
        if dice.random() < 0.5:
            site.until(lambda: limit.stored_at or limit.outcome, "the hold to be stored")
        else:
            self._see_the_cut(limit, self.oracle.holds[-1], "")
        gate.release()
        self._end()

    def limit_without_a_state(self):
        site, sequence = self.site, self.sequence
        if self.dice.random() < 0.4:
            self._start_watcher()
        self._meddle()
        sequence.break_state(self.dice.choice(STATE_TROUBLES))
        gives_up = self.dice.random() < 0.3
        limit = sequence.start_holding(lock_timeout=0.4 if gives_up else 20)
        self._see_the_cut(limit, self.oracle.holds[-1], "cuts by limit without a state")
        if gives_up:
            site.finish(limit)
        sequence.mend_state()
        assert "hold-not-stored" not in site.finish(limit).said() or gives_up, limit.outcome
        self._end()

    def watcher_without_a_state(self):
        watcher = self._start_watcher()
        self.sequence.break_state(self.dice.choice(STATE_TROUBLES))
        self._meddle(seen=True)
        target = self.site.expect_stored(watcher, "set-pending-targets", *self._add_target(write=False))
        self.site.write_config()
        self._see_the_cut(watcher, target, "cuts by watch without a state")
        self.sequence.mend_state()
        self._end()
        self.oracle.holds.remove(target)

    def reboot_under_a_watcher(self):
        """Between two sweeps, so that only the look before raising can find it."""
        watcher = self._start_watcher("1h")
        if self.dice.random() < 0.7:
            self.sequence.reboot_unseen()
        else:
            self.sequence.reboot_before_the_look()
        if self.dice.random() < 0.3:
            self.sequence.obey_slowly()
        self._edit_groups()
        self.site.write_config()
        self.site.until(lambda: self._is_idle(watcher), "the edit to be applied")
        self._end()

    def clock_steps_under_a_watcher(self):
        site, sequence = self.site, self.sequence
        watcher = self._start_watcher()
        site.finish(sequence.start_holding(lock_timeout=10))
        hold = self.oracle.holds[-1]

        def shows_hold():
            shown = (site.status(watcher) or {}).get("holds", ())
            return any((found["element"], found["limit"]) == (hold.element, hold.watts) for found in shown)

        site.until(shows_hold, "the watcher to show the hold")
        for _ in range(2):
            hold.kept_by.add(site.command(watcher))
            sequence.step_clock()
            self._edit_groups()
            site.write_config()
            site.until(lambda: self._is_idle(watcher), "the edit to be applied")
        self._end()

    def _edit_groups(self):
        """With an inactive group of a new name, by which a watcher shows that it has taken the edit."""
        for _ in range(2):
            self.sequence.regroup(self.dice.choice(self.sequence.groups))
        self._marker = f"edit-{next(self._edits)}"
        self.site.specs[f"ResourceGroup/{self._marker}"] = {"members": [{"node": "n1"}], "active": False}

    def _add_target(self, write=True):
        element = self.dice.choice(list(self.site.elements))
        watts = self.sequence.lower_limit(element)
        self.site.specs["LoadTarget/emergency"] = {"element": element, "limit": watts}
        self.sequence.story.append(f"a target holds {element} to {watts}")
        if write:
            self.site.write_config()
        return element, watts

    def _start_watcher(self, interval=None, *, wait=True, **instants):
        watcher = self.site.start_watcher(interval or self.dice.choice(["1h", "0.5s"]), **instants)
        if wait:
            self.site.until(lambda: self.site.status(watcher) or watcher.is_frozen, "the watcher's first status")
        return watcher

    def _watch_an_edit(self, **instants):
        """The edit comes before the watcher starts, or after its first pass."""
        if self.dice.random() < 0.5:
            self._edit_groups()
            return self._start_watcher(wait=False, **instants)
        watcher = self._start_watcher(**instants)
        self._edit_groups()
        self.site.write_config()
        return watcher

    def _is_idle(self, process):
        """Whether it has ended, or as a watcher has carried out the last edit."""
        if process not in self.site.watchers:
            return process not in self.site.running
        return self._marker in (self.site.status(process) or {}).get("groups", ()) and self.site.lock_is_free

    def _hold_a_request(self, method, then=lambda: None):
        """Only one: a write, or a read that follows a write."""
        requests, skipped, earlier = count(), self.dice.randrange(6), len(self.fleet.writes)

        def is_chosen(_path, _body):
            chosen = (method == "PATCH" or len(self.fleet.writes) > earlier) and next(requests) == skipped
            if chosen:
                then()
            return chosen

        return self.fleet.hold(None, method, is_chosen)

    def _freeze(self, start):
        """Start a holder, and wait until it is frozen or has had too little to do for that."""
        site, where = self.site, self.dice.choice(["at a commit", "at a write", "with a write in flight"])
        earlier = len(site.processes)
        gate = self._hold_a_request(
            "PATCH", lambda: where != "at a commit" and list(site.processes.values())[earlier].freeze()
        )
        if where == "at a commit":
            gate.release()
        holder = start(freeze_at_commit=self.dice.randrange(4) if where == "at a commit" else None)
        site.until(lambda: holder.is_frozen or self._is_idle(holder), "the holder to freeze or end")
        if not holder.is_frozen and holder in site.running:
            # It must not freeze later, when nobody would thaw it.
            site.stop(holder, signal.SIGKILL)
        if holder.is_frozen:
            self.sequence.drew(f"holders frozen {where}", gate.waiting)
        if where != "with a write in flight" or not holder.is_frozen:
            gate.release()
        self._out_of_reach.update(held.name for held in gate.waiting)
        return holder, gate

    def _thaw_or_kill(self, holder, gate):
        """A write in flight lands first, and so on whatever has been cut meanwhile."""
        gate.release()
        if not holder.is_frozen:
            return
        if self.dice.random() < 0.6:
            self.sequence.drew("holders thawed")
            self.site.thaw(holder)
        else:
            self.sequence.drew("frozen holders killed")
            self.site.stop(holder, signal.SIGKILL)

    def _meddle(self, *, seen=False):
        """`seen`: only what leaves a budget no further over than a running watcher believes."""
        dice, node = self.dice, self.dice.choice(list(self.site.parents))
        kind = dice.choice(["", "lower", "lower" if seen else "reboot"])
        if kind == "reboot":
            self.site.reboot(node)
            self.sequence.drew("unseen reboots", node)
        elif kind == "lower":
            self.site.set_by_hand(node, [dice.randint(GPU_MINIMUM, cap) for cap in self.fleet.caps(node)])
            self.sequence.drew("caps lowered by hand", f"{node} {self.fleet.caps(node)}")

    def _hold_and_see_the_cut(self, event):
        limit = self.sequence.start_holding()
        self._see_the_cut(limit, self.oracle.holds[-1], event)
        self.site.finish(limit)

    def _see_the_cut(self, process, hold, event):
        """Wait until the element is within the new limit, or every GPU that may be lowered for it is at its minimum."""
        nodes = self.oracle.nodes_under(hold.element) - self.sequence.never_cut - self._out_of_reach

        def is_met():
            lowest = all(cap == GPU_MINIMUM for node in nodes for cap in self.fleet.caps(node))
            return lowest or self.oracle.loads()[hold.element] <= hold.watts

        self.site.until(is_met, f"{process.name} to cut {hold.element} to {hold.watts} W")
        if event and self.site.command(process).has_lowered_without_lock:
            self.sequence.drew(event)

    def _end(self):
        site = self.site
        for process in [process for process in site.running if process not in site.watchers]:
            assert site.finish(process).code in (0, 3), process.outcome
        for watcher in site.watchers:
            site.until(lambda watcher=watcher: site.status(watcher), "/status to catch up")
            site.until(lambda: site.lock_is_free, "the watchers to finish their passes")
        for watcher in site.watchers:
            assert site.stop(watcher).code == 0, watcher.outcome
        site.on_write = None


EMERGENCIES = [
    Emergency.limit_behind_a_frozen_apply,
    Emergency.reboot_under_a_watcher,
    Emergency.watcher_behind_a_frozen_holder,
    Emergency.limit_during_a_pass,
    Emergency.limit_without_a_state,
    Emergency.limit_behind_a_frozen_watcher,
    Emergency.watcher_without_a_state,
    Emergency.clock_steps_under_a_watcher,
]
