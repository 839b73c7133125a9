"""Small builders for sites with quotas and placements, and random stories of edits to them."""

from copy import deepcopy
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from reconciler.config.load import load_documents
from reconciler.model.diagnostics import Refusal
from reconciler.model.ledger import Ledger
from reconciler.model.observed import Observed
from reconciler.planner.plan import plan
from tests.support.command import BASE, documents

START = datetime(2026, 6, 1, tzinfo=UTC)
GPU, SLICE = "nvidia.com/gpu", "nvidia.com/mig-1g"
PARTS = BASE | {
    **{
        f"DeviceModel/{flavor}x{count}": {
            "flavor": flavor,
            "gpus": {"count": count, "min": 200, "max": 700},
            "overhead": 100,
        }
        for flavor in ("h100", "gh200")
        for count in (1, 2, 4)
    },
    "PolicyBundle/rigid": {"limits": {"gpu": {"target": 600, "floor": 600}}},
    "PolicyBundle/lean": {"limits": {"gpu": {"target": 400, "floor": 400}}, "dpm": {"strategy": "proportional"}},
}


def day(number):
    return START + timedelta(days=number)


def node(name, model="h100x2", rack="a", **more):
    return {"names": name, "model": model, "parents": [rack], "labels": {"rack": rack}, "driver": "sim", **more}


def topology(*nodes, **limits):
    racks = dict.fromkeys(sorted({each["parents"][0] for each in nodes}), 1_000_000) | limits
    elements = [{"name": rack, "limit": limit} for rack, limit in racks.items()]
    return {"Topology/site": {"elements": elements, "nodes": list(nodes)}}


def allocation(tenant, count, flavor="h100", resource=GPU, **more):
    return {"group": tenant, "resources": {resource: {flavor: count}}, **more}


def placed(replicas=1, size=None, *, flavor="h100", resource=GPU, selector=None, movable=False, within=None, **more):
    placement = {"flavor": flavor, "replicas": replicas, "resource": resource, "movable": movable}
    placement |= {"perReplica": size} if size else {}
    placement |= {"within": within} if within else {}
    return {"policyBundle": "flex", "placement": placement | {"selector": selector or {}}, **more}


def named(gpus, **more):
    return {"policyBundle": "flex", "members": [{"node": node, "gpus": list(at)} for node, at in gpus.items()], **more}


def groups(**specs):
    return {f"ResourceGroup/{name}": spec for name, spec in specs.items()}


def planned(specs, ledger=None, now=START):
    return plan(load_documents(documents(specs), now=now), ledger or Ledger(), Observed(), now)


def applied(made):
    return replace(made.ledger, caps=replace(made.ledger.caps, confirmed=made.caps))


def after(*edits, now=START):
    """The plan for the last edit, the others having been applied in turn at the start."""
    specs, ledger = dict(PARTS), None
    for edit in edits[:-1]:
        specs |= edit
        ledger = applied(planned(specs, ledger))
    return planned(specs | edits[-1], ledger, now)


def seats_of(records):
    """Of a plan's or a ledger's groups."""
    return {name: {node: len(at) for node, at in each.gpus.items()} for name, each in records.items() if each.gpus}


def played(story):
    """`(specs, now, ledger before, plan)` for each step that is a valid config."""
    ledger = Ledger()
    for specs, now in story:
        try:
            site = load_documents(documents(specs), now=now)
        except Refusal:
            continue
        made = plan(site, ledger, Observed(), now)
        yield specs, now, ledger, made
        ledger = applied(made)


def random_story(random, *, small=False):
    """`(specs, now)` for a site and each edit of it. A small one can be solved by enumeration."""
    author = _Author(random, small)
    story = [(deepcopy(author.specs), author.now)]
    for _ in range(5):
        for _ in range(random.choice((1, 1, 2))):
            author.edit()
        story.append((deepcopy(author.specs), author.now))
    return story


class _Author:
    def __init__(self, random, small):
        self.random, self.small, self.now = random, small, START
        self.has = {name for name in ("tenants", "rules") if random.random() < 0.7}
        self.has |= {name for name in ("power", "mig", "members", "flavors", "sizes") if random.random() < 0.35}
        if random.random() < 0.5:
            # Borrowers come first and fill the site, so that those who follow must reclaim.
            self.has = self.has - {"flavors", "mig"} | {"tenants", "crowded"}
        self.has |= {name for name in ("within", "pack", "limits") if random.random() < 0.35}
        if small and "power" in self.has:
            self.has.discard("mig")
        self.names = [f"g{number}" for number in range(4 if small else 7)]
        self.size = random.choice((1, 2, 2) if small else (1, 2, 4))
        self.nodes = [
            self._node(f"n{number}")
            for number in range(random.randint(2, 3 if "crowded" in self.has else 4 if small else 6))
        ]
        self.specs = PARTS | topology(*self.nodes, **self._limits())
        if "pack" in self.has:
            self.specs["Site/site"] = {"placement": "pack"}
        if "tenants" in self.has:
            for name in ("x", "y", "z", "x2"):
                self.specs[f"Allocation/{name}"] = self._allocation(name)
        self.tenants = "zzx" if "crowded" in self.has else "xyz"
        first = len(self.names) - 1 if "crowded" in self.has else random.randint(1, len(self.names) - 1)
        for name in self.names[:first]:
            self.specs[f"ResourceGroup/{name}"] = self._group()
        if "crowded" in self.has:
            self.tenants, self.names = "xyyyyz", [*self.names[2:], "h0", "h1"][-4 if small else 0 :]
        if "rules" in self.has and self._chance(0.6):
            self.specs["GroupDiversity/r0"] = self._rule()

    def _chance(self, odds):
        return self.random.random() < odds

    def _node(self, name):
        flavor = self.random.choice(("h100", "gh200")) if "flavors" in self.has else "h100"
        size = self.random.choice((1, 2) if self.small else (1, 2, 4)) if "sizes" in self.has else self.size
        mig = {"mig": {"1g": 2}} if "mig" in self.has and self._chance(0.5) else {}
        return node(name, f"{flavor}x{size}", self.random.choice("ab"), **mig)

    def _limits(self):
        if "power" not in self.has:
            return {}
        limits = {}
        for rack in sorted({each["parents"][0] for each in self.nodes}):
            sizes = [int(each["model"][-1]) for each in self.nodes if each["parents"] == [rack]]
            limits[rack] = 100 * len(sizes) + 200 * sum(sizes) + 100 * self.random.randint(0, 4 * sum(sizes))
        return limits

    def _offer(self, each):
        flavor, count = each["model"].split("x")
        return (SLICE, flavor, 2 * int(count)) if "mig" in each else (GPU, flavor, int(count))

    def _allocation(self, name):
        totals, resources = {}, {}
        for resource, flavor, count in map(self._offer, self.nodes):
            totals[resource, flavor] = totals.get((resource, flavor), 0) + count
        for (resource, flavor), total in totals.items():
            share = {"x": total // 3, "y": total // 2, "z": 0, "x2": total - total // 3 - total // 2}[name]
            if self._chance(0.96):
                resources.setdefault(resource, {})[flavor] = self.random.choice((0, *[share] * 6))
        times = self.random.choice([{}] * 6 + [{"startsAt": day(10)}, {"expiresAt": day(20)}])
        limits = {
            field: {
                resource: {flavor: self.random.randint(0, most(count)) for flavor, count in counts.items()}
                for resource, counts in resources.items()
            }
            for field, most in (("borrowingLimit", lambda _: 2 * self.size), ("lendingLimit", lambda count: count))
            if "limits" in self.has and self._chance(0.4)
        }
        return {
            "group": name[0],
            "resources": resources,
            **limits,
            **{key: at.isoformat() for key, at in times.items()},
        }

    def _replicas(self):
        least = self.random.choice((1, 1, 2) if self.small else (1, 1, 2, 3))
        return self.random.choice((least, least, least, {"min": least - 1, "max": least}, {"min": 1, "max": 2}))

    def _group(self):
        pick = self.random.choice
        bundles = ("rigid", "lean") if self.small else ("flex", "flex", "mid", "fixed", "rigid", "lean")
        more = {"policyBundle": pick(bundles), "priority": pick((0, 0, 5, 9))}
        more |= {"metadata": {"labels": {"team": pick("pq")}}} if self._chance(0.8) else {}
        more |= {"tenant": pick(self.tenants)} if "tenants" in self.has and self._chance(0.85) else {}
        more |= pick([{}] * 6 + [{"strictPolicy": True}, {"allowReprovision": False}])
        like = pick(self.nodes)
        resource, flavor, count = self._offer(like)
        if "members" in self.has and resource == GPU and self._chance(0.35):
            # A small site names whole nodes, since enumeration counts GPUs and does not tell them apart.
            return named({like["names"]: range(0 if self.small else self.random.randrange(count), count)}, **more)
        size = pick((None, 1, 1, min(2, count)))
        if self.small and "sizes" in self.has and "tenants" in self.has:
            size = size or 1
        selector = like["labels"] if self._chance(0.2) else None
        return placed(
            self._replicas(),
            size,
            flavor=flavor,
            resource=resource,
            selector=selector,
            movable=self._chance(0.35),
            within="rack" if "within" in self.has and self._chance(0.5) else None,
            **more,
        )

    def _rule(self):
        pick = self.random.choice
        scope = pick(("node", "host", "rack", "rack"))
        item = pick(self.nodes)["labels"]["rack"] if scope == "rack" else pick(self.nodes)["names"]
        return {
            "mode": pick(("goal", "constraint")),
            "scope": scope,
            "partition": pick(("group", "job", "group", "tenant", "team")),
            "dimension": pick(("task_count", "gpu_count", "gpu_count", *self._offer(pick(self.nodes))[:2])),
            "bound": pick(("MIN", "MAX")),
            "limit": {"globalLimit": pick((1, 1, 2))} | pick(({}, {}, {"scopeItemLimits": {item: pick((0, 1, 3))}})),
            "filter": pick(({}, {}, {}, {"include": [item]}, {"exclude": [item]})),
            "weight": pick((1, 1, 3, 0.5, 0)),
        }

    def edit(self):
        pick, specs = self.random.choice, self.specs
        key = f"ResourceGroup/{pick(self.names)}"
        group = specs.get(key)
        what = pick(("group",) * 4 + ("rule", "rule", "allocation", "time", "offline", "limits"))
        if what == "rule" and "rules" in self.has:
            specs[f"GroupDiversity/r{pick((0, 1))}"] = self._rule() if self._chance(0.85) else None
        elif what == "allocation" and "tenants" in self.has:
            name = pick(("x", "y", "z", "x2"))
            specs[f"Allocation/{name}"] = self._allocation(name)
        elif what == "time" and "tenants" in self.has:
            self.now += timedelta(days=10)
        elif what == "offline" and "limits" not in self.has:
            each, state = pick(self.nodes), pick(("offline", "cordoned"))
            each[state] = not each.get(state)
        elif what == "limits" and "power" in self.has and not self.small:
            specs |= topology(*self.nodes, **self._limits())
        elif not group:
            specs[key] = self._group()
        elif "placement" in group and self._chance(0.4):
            group["placement"] |= pick(({"replicas": self._replicas()}, {"movable": self._chance(0.5)}))
        elif not self.small and self._chance(0.3):
            specs[key] = self._group()
        elif self._chance(0.5):
            group["active"] = not group.get("active", True)
        else:
            specs[key] = None
