"""Random sequences of edits, faults and kills, each of which must keep the Executing rule and end converged."""

import random
import signal
from functools import partial

from tests.support.fleet import TOO_OLD, group, hall

PARENTS = {"n1": ["rack-a"], "n2": ["rack-a"], "n3": ["rack-b"], "n4": ["rack-b"]}
GROUPS = ["ResourceGroup/a", "ResourceGroup/b", "ResourceGroup/c"]
READ_FAULTS = ["down", "hung", "unauthorized", "throttled", "unavailable", "bad-gateway", "garbage"]
BLIND_SPOTS = ["no-limit", "missing-gpu"]
WRITE_FAULTS = [
    "refuse", "read-only", "busy", "error", "error-landed", "dropped", "lying", "hung-write", "failed-task",
    "need-if-match", "etag", "no-if-match", "enforced",
]  # fmt: skip


def play(seed, folder):
    """Returns how many writes were stored, and how many runs were killed."""
    dice = random.Random(seed)
    model = {"flavor": "h100", "gpus": {"count": dice.choice([2, 2, 4]), "min": 200, "max": 700}, "overhead": 100}
    if dice.random() < 0.2:
        model["cpus"] = {"count": 1, "min": 50, "max": 200}
    with hall(folder, PARENTS, model, expand=dice.random() < 0.5, persistence=dice.random() < 0.3) as site:
        sequence = Sequence(dice, site)
        try:
            sequence.play()
        except AssertionError as broken:
            broken.add_note("\n".join([f"seed {seed}, {model}, {site.fleet.simulator.options}", *sequence.story]))
            raise
        return len(site.fleet.writes), sequence.kills


class Sequence:
    def __init__(self, dice, site):
        self.dice, self.site, self.fleet = dice, site, site.fleet
        self.count = site.model["gpus"]["count"]
        self.story = []
        self.kills = 0
        self.unseen = set()
        """Nodes changed behind the product's back. They stay readable until it has had a chance to notice."""
        self.renumbered = False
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

    def play(self):
        dice, site = self.dice, self.site
        for key in GROUPS[:2]:
            self.regroup(key)
        self.apply("--adopt")
        for _ in range(dice.randint(1, 3)):
            for _ in range(dice.randint(1, 2)):
                self.edit()
            self.heal(dice.sample(list(PARENTS), 3))
            if dice.random() < 0.3:
                self.meddle(dice.choice(list(PARENTS)))
            for _ in range(dice.randint(0, 2)):
                self.fault(dice.choice(list(PARENTS)))
            if dice.random() < 0.2:
                self.wait()
            self.apply(mortal=True)
        self.heal(PARENTS)
        self.wait()
        if fits := dice.random() < 0.5:
            site.specs["LoadTarget/cut"] = None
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
        end = dice.choice(["write", "write", "commit", "signal", "fault", "", "", "", ""]) if mortal else ""
        number = dice.randint(1, 2 * self.count)
        if end == "write":
            site.at_write(number, site.signal)
        elif end == "signal":
            site.at_write(number, partial(site.signal, dice.choice([signal.SIGINT, signal.SIGTERM])))
        elif end == "fault":
            site.at_write(number, partial(self.fleet.fault, dice.choice(list(PARENTS)), "down", 3))
        elif end == "commit":
            options["die_at_commit"] = dice.randrange(4)
        earlier = dict(site.pending)
        done = site.apply(*more, **options)
        site.after_write = None
        self.story.append(f"apply {end} {number} {options} -> {done.code} {site.caps()} {list(site.pending.values())}")
        if done.code == -signal.SIGKILL:
            self.kills += 1
            # Only raises are recorded before they are sent, so a lowering must not outlive its killed sender.
            for chip, watts in list(site.pending.items()):
                if watts < chip.cap and earlier.get(chip) != watts:
                    chip.cap = chip.oneshot = site.pending.pop(chip)
            return done
        assert done.code in (0, 3), done
        self.story.append(f"    {[found['message'] for found in done.report['diagnostics']]}")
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
        specs[key] = spec if members else None
        self.story.append(f"{key}: {specs[key]}")

    def meddle(self, node):
        dice, fleet, hardware = self.dice, self.fleet, self.fleet.hardware(node)
        kind = dice.choice(["drift", "drift", "reboot", "renumber", "renumber", "other-range"])
        self.heal([node])
        self.unseen.add(node)
        if kind == "drift":
            fleet.set_caps(node, [dice.randrange(200, 701, 100) for _ in hardware.gpus])
        else:
            fleet.fault(node, kind, value=dice.choice([600, 800]) if kind == "other-range" else None)
            self.renumbered |= kind == "renumber"
        for gpu in hardware.gpus:
            self.site.pending.pop(gpu, None)
        self.story.append(f"{node}: {kind} {fleet.caps(node)}")

    def fault(self, node):
        dice, site = self.dice, self.site
        family = dice.choice([READ_FAULTS, BLIND_SPOTS, WRITE_FAULTS, WRITE_FAULTS, ["delay"], ["delay"]])
        kind, count = dice.choice(family), dice.choice([None, 1, 2, 3])
        if node in self.unseen and family in (READ_FAULTS, BLIND_SPOTS):
            return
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

    def wait(self):
        if self.dice.random() < 0.5:
            self.site.land()
        self.site.pending.clear()
        self.site.ahead += TOO_OLD
        self.story.append(f"waited {self.site.caps()}")
