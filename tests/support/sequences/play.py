"""Random sequences of edits, faults and kills, each of which must keep the Executing rule and end converged."""

import random
import signal
from collections import Counter
from functools import partial
from math import inf

from tests.support.sequences.control_room import control_room
from tests.support.sequences.emergencies import EMERGENCIES, STATE_TROUBLES, Emergency
from tests.support.sites.checked_hall import TOO_OLD, group

PARENTS = {"n1": ["rack-a"], "n2": ["rack-a"], "n3": ["rack-b"], "n4": ["rack-b"]}
GROUPS = ["ResourceGroup/a", "ResourceGroup/b", "ResourceGroup/c"]
READ_FAULTS = ["down", "hung", "unauthorized", "throttled", "unavailable", "bad-gateway", "garbage"]
BLIND_SPOTS = ["no-limit", "missing-gpu"]
WRITE_FAULTS = [
    "refuse", "read-only", "busy", "error", "error-landed", "dropped", "lying", "hung-write", "failed-task",
    "need-if-match", "etag", "no-if-match", "enforced",
]  # fmt: skip
MISHAPS = ["write", "write", "commit", "signal", "fault", "reboot", "land", "state", "", "", "", ""]
"""What may befall an `apply` in mid-run."""
ROOM_FOR_A_MESSAGE = 2048
"""Bytes in a file: enough for the inbox, and too few for the ledger."""
CLOCK_STEP = 6 * 3600
"""Longer than a hold lasts, and shorter than the day for which an ended one is kept."""
EMERGENCY_EVERY = 8
"""One sequence in so many has an emergency with several commands at once, which takes seconds."""


def play(seed, folder):
    """Returns how often each kind of thing happened."""
    dice = random.Random(seed)
    model = {"flavor": "h100", "gpus": {"count": dice.choice([2, 2, 4]), "min": 200, "max": 700}, "overhead": 100}
    if dice.random() < 0.2:
        model["cpus"] = {"count": 1, "min": 50, "max": 200}
    options, totals = {"expand": dice.random() < 0.5, "persistence": dice.random() < 0.3}, Counter(sequences=1)
    # In turn and not by the dice, so that a few dozen sequences have every kind.
    turn, rest = divmod(seed, EMERGENCY_EVERY)
    with control_room(folder, PARENTS, model, totals, **options) as site:
        sequence = Sequence(dice, site, totals)
        try:
            sequence.play(None if rest else EMERGENCIES[turn % len(EMERGENCIES)])
        except AssertionError as broken:
            site.fleet.errors.clear()
            logs = [f"{process.name} said:\n{process.stderr[-3000:]}" for process in site.running]
            broken.add_note("\n".join([f"seed {seed}, {model}, {options}", *sequence.story, "", *site.log, *logs]))
            raise
    return totals


class Sequence:
    def __init__(self, dice, site, totals):
        self.dice, self.site, self.fleet, self.totals = dice, site, site.fleet, totals
        self.count = site.model["gpus"]["count"]
        self.groups, self.story = GROUPS, []
        self.unseen = set()
        """Nodes changed behind the product's back. They stay readable until it has had a chance to notice."""
        self.renumbered = self.state_is_broken = False
        self.never_cut = set()
        """Nodes that have been in a group without a `dpm` strategy, which no limit may lower."""
        self.held = set()
        """Elements that may have a hold."""
        self.clock_error = self.latest_clock = 0
        feeds = ["feed-a", "feed-b"]
        site.elements = {
            "feed-a": {"limit": 0, "efficiency": 0.95},
            "feed-b": {"limit": 0, "derate": 0.9},
            "rack-a": {"limit": 0, "parents": feeds, "staticLoad": 50},
            "rack-b": {"limit": 0, "parents": dice.choice([feeds, feeds[1:]])},
        }
        site.survive_loss_of = dice.choice([[], feeds])
        cpu = {"target": 150, "floor": 100}
        site.specs["PolicyBundle/mid"] = site.specs["PolicyBundle/mid"] | {
            "limits": {"gpu": {"target": 500, "floor": 300}, "cpu": cpu}
        }
        for name in site.elements:
            self.set_limit(name)
        site.open()

    def play(self, emergency):
        dice = self.dice
        for key in GROUPS[:2]:
            self.regroup(key)
        self.apply("--adopt")
        for _ in range(dice.randint(0, 1) if emergency else dice.randint(1, 3)):
            self.play_round()
        if emergency:
            self.calm_down()
            emergency(Emergency(self))
        self.converge()

    def drew(self, event, detail=""):
        self.totals[event] += 1
        self.story.append(f"{event} {detail}")

    def play_round(self):
        dice = self.dice
        for _ in range(dice.randint(1, 2)):
            self.edit()
        self.heal(dice.sample(list(PARENTS), 3))
        if dice.random() < 0.3:
            self.meddle(dice.choice(list(PARENTS)))
        if dice.random() < 0.1:
            self.reboot_unseen()
        for _ in range(dice.randint(0, 2)):
            self.fault(dice.choice(list(PARENTS)))
        if dice.random() < 0.1:
            self.obey_slowly()
        if dice.random() < 0.2:
            self.wait()
        if dice.random() < (0.3 if self.held else 0.05):
            self.step_clock()
        done = self.apply(mortal=True)
        # `limit` goes by the config last applied, whose timeouts must suit the faults in force.
        applied = done.code in (0, 3) and len(self.site.configs) == 1 and "interrupted" not in done.said()
        if applied and dice.random() < 0.2:
            self.hold_or_clear()
        if dice.random() < 0.05:
            self.site.run("status")

    def calm_down(self):
        self.heal(PARENTS)
        self.wait()
        for _ in range(1 + self.renumbered):
            self.apply()

    def converge(self):
        dice, site = self.dice, self.site
        self.heal(PARENTS)
        if self.latest_clock > site.ahead:
            self.wait()
            site.set_clock(self.latest_clock)
        self.wait()
        fits = dice.random() < 0.5
        stored = {hold.element for hold in site.oracle.holds}
        stored -= {hold.element for hold in site.oracle.holds if hold.stored_at == inf}
        for element in sorted(self.held if fits else self.held - stored):
            site.finish(self.start_clearing(element, reuse=True))
        if fits:
            site.specs["LoadTarget/cut"] = site.specs["LoadTarget/emergency"] = None
            for element in site.elements.values():
                element["limit"] = 100_000
        # A swap among GPUs with like caps shows only when they are written, and is put right by the pass after.
        for _ in range(1 + self.renumbered):
            done = self.apply()
        assert done.said("error") <= (set() if fits else {"rejected", "not-compliant"}), done.report["diagnostics"]
        assert done.code == (3 if done.said("error") else 0)
        site.assert_converged(done)
        if done.report["compliant"]:
            for report in done.report["groups"].values():
                caps = [site.caps()[node][index] for node, held in report["gpus"].items() for index in held]
                assert sum(caps) == report["grantedWatts"]
                assert not fits or report["status"] == "inactive" or sum(caps) == report["requestedWatts"]

    def apply(self, *more, mortal=False):
        dice, site, options = self.dice, self.site, {}
        end = dice.choice(MISHAPS) if mortal else ""
        number = dice.randint(1, 2 * self.count)
        if end == "write":
            site.at_write(number, site.signal)
        elif end == "signal":
            site.at_write(number, partial(site.signal, dice.choice([signal.SIGINT, signal.SIGTERM])))
        elif end == "fault":
            site.at_write(number, partial(self.fleet.fault, dice.choice(list(PARENTS)), "down", 3))
        elif end == "commit":
            options["die_at_commit"] = dice.randrange(4)
        elif end == "reboot":
            self.reboot_before_the_look()
        elif end == "land":
            site.at_write(number, self.land_late_writes)
        elif end == "state":
            trouble = partial(self.break_state, dice.choice(STATE_TROUBLES))
            trouble() if dice.random() < 0.2 else site.at_write(number, trouble)
        earlier = dict(site.pending)
        done = site.apply(*more, **options)
        site.after_write = site.on_write = None
        self.story.append(f"apply {end} {number} {options} -> {done.code} {site.caps()} {list(site.pending.values())}")
        unrecorded = end == "state" and self.mend_state()
        if done.code == -signal.SIGKILL or unrecorded:
            self.totals["kills"] += not unrecorded
            # Only raises are recorded before they are sent, so no lowering may outlive a sender that kept no record.
            for chip, watts in list(site.pending.items()):
                if watts < chip.cap and earlier.get(chip) != watts:
                    site.oracle.note_change_from_outside(chip, watts)
                    chip.cap = chip.oneshot = site.pending.pop(chip)
            assert done.code in (0, 1, 3, -signal.SIGKILL), done
            return done
        assert done.code in (0, 3), done
        if end != "fault":
            self.unseen.clear()
        return done

    def edit(self):
        dice, site = self.dice, self.site
        kind = dice.choice(["group", "group", "group", "delete", "limit", "target"])
        if kind == "group":
            self.regroup(dice.choice(GROUPS))
        elif kind == "limit":
            self.set_limit(dice.choice(list(site.elements)))
        else:
            key, element = (
                dice.choice(GROUPS) if kind == "delete" else "LoadTarget/cut",
                dice.choice(list(site.elements)),
            )
            cut = {"element": element, "limit": site.elements[element]["limit"] * dice.randint(5, 9) // 10}
            site.specs[key] = None if kind == "delete" or dice.random() < 0.3 else cut
            self.story.append(f"{key}: {site.specs[key]}")

    def set_limit(self, name):
        nodes = 2 if name.startswith("rack") else 4 if self.site.survive_loss_of else 3
        self.site.elements[name]["limit"] = nodes * (300 + self.count * self.dice.randint(330, 680))
        self.story.append(f"{name}: {self.site.elements[name]} {self.site.survive_loss_of}")

    def regroup(self, key):
        dice, specs = self.dice, self.site.specs
        others = [member for other in GROUPS if other != key and specs.get(other) for member in specs[other]["members"]]
        taken = {(member["node"], index) for member in others for index in member["gpus"]}
        members = []
        for node in dice.sample(list(PARENTS), dice.randint(1, 3)):
            wanted = range(self.count) if dice.random() < 0.8 else [dice.randrange(self.count)]
            if free := [index for index in wanted if (node, index) not in taken]:
                members.append({"node": node, "gpus": free})
        spec = group(members, dice.choice(["flex", "flex", "mid", "fixed"]), priority=dice.randrange(3))
        for field, value in [
            ("strictPolicy", True),
            ("allowReprovision", False),
            ("active", False),
            ("activation", {"atLeastPercent": 50}),
            ("activation", {"atLeastNodes": 1}),
        ]:
            if dice.random() < 0.15:
                spec[field] = value
        if members and len(members[0]["gpus"]) == self.count and dice.random() < 0.2:
            most = 500 if spec["policyBundle"] == "mid" else 700
            spec["gpuLimits"] = {members[0]["node"]: [dice.randrange(300, most + 1, 50) for _ in range(self.count)]}
        if spec["policyBundle"] == "fixed":
            self.never_cut.update(member["node"] for member in members)
        specs[key] = spec if members else None
        self.story.append(f"{key}: {specs[key]}")

    def meddle(self, node):
        dice, fleet, hardware = self.dice, self.fleet, self.fleet.hardware(node)
        kind = dice.choice(["drift", "drift", "reboot", "renumber", "renumber", "other-range"])
        self.heal([node])
        self.unseen.add(node)
        if kind == "drift":
            self.site.set_by_hand(node, [dice.randrange(200, 701, 100) for _ in hardware.gpus])
        elif kind == "reboot":
            self.site.reboot(node)
        else:
            fleet.fault(node, kind, value=dice.choice([600, 800]) if kind == "other-range" else None)
            self.renumbered |= kind == "renumber"
        for gpu in hardware.gpus:
            self.site.pending.pop(gpu, None)
        self.story.append(f"{node}: {kind} {fleet.caps(node)}")

    def reboot_unseen(self):
        """Unlike other meddling, this may be followed by silence: a silent node is taken to have lost its caps."""
        node = self.dice.choice(list(PARENTS))
        self.site.reboot(node)
        self.drew("unseen reboots", node)
        if self.dice.random() < 0.4 and node not in self.unseen:
            self.fleet.fault(node, self.dice.choice(["down", "unavailable", "garbage"]))
            self.drew("reboots with a silent BMC", node)

    def reboot_before_the_look(self):
        """As one of the next pass's first lowerings is stored, which is after its reads and before it looks."""
        site, node = self.site, self.dice.choice(list(PARENTS))
        silent, lowerings = self.dice.random() < 0.3 and node not in self.unseen, iter(range(self.dice.randrange(3)))

        def reboot(request, write):
            if write.after < write.before and request.command.first_raise_at == inf and next(lowerings, None) is None:
                site.on_write = None
                site.reboot(node)
                self.drew("reboots in mid-pass", node)
                if silent:
                    self.fleet.fault(node, "down")
                    self.drew("reboots with a silent BMC", node)

        site.on_write = reboot

    def obey_slowly(self):
        for node in (nodes := self.dice.sample(list(PARENTS), 3)):
            self.fleet.fault(node, "slow-obey", value=0.15)
        self.drew("slow-obey", nodes)

    def land_late_writes(self):
        if self.site.pending:
            self.drew("late caps", list(self.site.pending.values()))
        self.site.land()

    def lower_limit(self, element):
        """Mostly one that calls for a cut, and now and then one that cannot be met."""
        return int(self.site.oracle.counted_loads()[element] * self.dice.randint(65, 105) / 100)

    def start_holding(self, **options):
        element = self.dice.choice(list(self.site.elements))
        self.held.add(element)
        self.drew("holds set", f"{element} {(watts := self.lower_limit(element))}")
        return self.site.start_limit(element, watts, **options)

    def start_clearing(self, element, **options):
        self.held.remove(element)
        self.drew("holds cleared", element)
        return self.site.start_limit(element, None, lock_timeout=10, **options)

    def hold_or_clear(self):
        dice, site = self.dice, self.site
        if dice.random() < 0.3:
            self.reboot_unseen()
        elif dice.random() < 0.3:
            self.reboot_before_the_look()
        if self.held and dice.random() < 0.5:
            done = site.finish(self.start_clearing(dice.choice(sorted(self.held)), reuse=True))
        else:
            done = site.finish(self.start_holding(lock_timeout=10, reuse=True))
        site.on_write = None
        assert done.code in (0, 3), done

    def step_clock(self):
        """Wrong by hours in either direction, or right again."""
        site = self.site
        error = self.dice.choice([error for error in (-CLOCK_STEP, 0, CLOCK_STEP) if error != self.clock_error])
        step, self.clock_error = error - self.clock_error, error
        if step > 0:
            # A command that starts afterwards cannot tell the step from a wait.
            self.end_late_writes()
        self.latest_clock = max(self.latest_clock, site.ahead)
        site.set_clock(site.ahead + step)
        self.drew("clock steps forward" if step > 0 else "clock steps back", step)

    def break_state(self, trouble):
        self.state_is_broken = True
        if trouble == "lost":
            self.site.lose_state()
        else:
            self.site.fill_state(0 if trouble == "full" else ROOM_FOR_A_MESSAGE)
        self.drew("state lost" if trouble == "lost" else "state full", trouble)

    def mend_state(self):
        """Returns whether it was broken."""
        was_broken, self.state_is_broken = self.state_is_broken, False
        self.site.lose_state(False)
        self.site.fill_state(None)
        return was_broken

    def fault(self, node):
        dice, site = self.dice, self.site
        family = dice.choice([READ_FAULTS, BLIND_SPOTS, WRITE_FAULTS, WRITE_FAULTS, ["delay"], ["delay"]])
        kind, count = dice.choice(family), dice.choice([None, 1, 2, 3])
        if node in self.unseen and family in (READ_FAULTS, BLIND_SPOTS):
            return
        hardware = self.fleet.hardware(node)
        no_request = any(gpu.oneshot is None and gpu.persistent is None for gpu in hardware.gpus)
        if kind == "enforced" and hardware.offers_persistence and no_request:
            return  # Such a BMC shows the other limit in place of the cap, and nothing could tell them apart.
        if kind == "delay":
            site.delays[node] = count or 100
        elif kind.startswith("hung"):
            # Only a BMC that never answers gets a short timeout, so that a busy machine changes nothing.
            site.drivers[node]["timeout" if kind == "hung" else "writeTimeout"] = 0.02
            self.fleet.fault(node, kind)
        elif family is BLIND_SPOTS:
            self.fleet.fault(node, kind, value=dice.randrange(self.count))
        else:
            self.fleet.fault(node, kind, count, 0.001 if kind == "failed-task" else None)
        self.story.append(f"{node}: {kind} {count}")

    def heal(self, nodes):
        for node in nodes:
            if "other-range" in self.fleet.hardware(node).faults:
                self.unseen.add(node)
            self.fleet.heal(node)
            self.site.drivers[node], self.site.delays[node] = {}, 0
        self.story.append(f"healed {list(nodes)}")

    def end_late_writes(self):
        if self.dice.random() < 0.5:
            self.land_late_writes()
        self.site.pending.clear()

    def wait(self):
        self.end_late_writes()
        self.site.set_clock(self.site.ahead + TOO_OLD)
        self.story.append(f"waited {self.site.caps()}")
