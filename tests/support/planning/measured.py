"""A site under `watch` on a virtual clock, with demand and meters that a test sets."""

from collections import defaultdict
from datetime import timedelta

import numpy as np

from reconciler.model.ledger import Ledger
from reconciler.planner.plan import plan
from reconciler.simulation.replay.virtual_site import VirtualSite
from tests.support.planning.power_sites import EXAMPLE_BASE, START, site_of

METER = {"url": "http://127.0.0.1/never-read"}
STEERING = {"steering": {"enabled": True}}


def bundle(name, target, floor, **more):
    limits = {"gpu": {"target": target, "floor": floor}}
    return {f"PolicyBundle/{name}": {"limits": limits, "dpm": {"strategy": "proportional"}} | more}


class Watched:
    """`demand` is by node, one value or one a GPU; `hidden` is by element, what its meter sees beyond the model.

    The GPUs' draw is sampled once in `passes_a_sample` passes, and is out of date in the others.
    """

    def __init__(self, specs, *, interval=1, lag=0):
        self.specs, self.interval, self.lag = EXAMPLE_BASE | specs, interval, lag
        self.demand, self.hidden = {}, defaultdict(float)
        self.meter = lambda element, watts: watts
        self.truth, self.history = [], []
        self.passes_a_sample, self._sample, self._sampled_at = 1, None, START
        self.virtual = VirtualSite(site_of(self.specs), Ledger(), START)
        self.apply()

    def edit(self, specs):
        """A commit that the watcher takes."""
        self.specs = {key: spec for key, spec in (self.specs | specs).items() if spec is not None}
        self.virtual.site = site_of(self.specs)
        return self.apply(measured=True)

    def apply(self, *, measured=False):
        self.plan = self.virtual.run(self.virtual.observe(), measured=measured)
        return self

    def restart(self):
        self.virtual = VirtualSite(self.virtual.site, self.virtual.ledger, self.virtual.now)

    def run(self, passes):
        virtual = self.virtual
        for _ in range(passes):
            virtual.advance(virtual.now + timedelta(seconds=self.interval))
            self.truth.append(self.loads)
            shown = self.truth[max(len(self.truth) - 1 - self.lag, 0)]
            metered = [name for name, element in virtual.site.elements.items() if element.meter]
            if self._sample is None or len(self.truth) % self.passes_a_sample == 0:
                self._sample, self._sampled_at = self._drawn(), virtual.now
            meters, age = {name: self.meter(name, shown[name]) for name in metered}, virtual.now - self._sampled_at
            self.observed = virtual.observe(self._sample, meters, age.total_seconds())
            self.before = virtual.ledger
            self.plan = virtual.run(self.observed)
            self.history.append(virtual.caps)
        return self

    def offline_plan(self):
        """What `reconciler plan` would say now."""
        return plan(self.virtual.site, self.virtual.ledger, self.virtual.observe(self._drawn()), self.virtual.now)

    def _drawn(self):
        layout = self.virtual.site.layout
        wanted = np.full(layout.size, np.inf)
        for node, watts in self.demand.items():
            wanted[layout.gpu_slots(node)] = watts
        return self.virtual.draw(wanted)

    @property
    def loads(self):
        known = np.where(np.isnan(self._drawn()), self.virtual.caps, self._drawn())
        return {name: watts + self.hidden[name] for name, watts in self.virtual.loads(known).items()}

    @property
    def caps(self):
        return self.virtual.site.layout.by_node(self.virtual.caps)

    @property
    def totals(self):
        """The sum of all caps after each pass."""
        return [int(caps.sum()) for caps in self.history]

    @property
    def excursions(self):
        return set(self.virtual.ledger.excursions)

    def granted(self, group):
        return self.plan.groups[group].granted_watts

    def said(self, code):
        return [found.message for found in self.plan.diagnostics if found.code == code]
