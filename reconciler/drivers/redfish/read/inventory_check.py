"""Keep a BMC's inventory true to the hardware while reading its chips, in few requests.

A chip's metrics do not say which chip they are of. An expanded collection does, at no cost. Otherwise a UUID costs a
request, so it is checked only where a mix-up would matter: GPUs that are treated alike may swap places unharmed.
"""

import copy
import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence

from reconciler.drivers.redfish.http.client import RedfishClient
from reconciler.drivers.redfish.http.failure import Unreadable
from reconciler.drivers.redfish.http.json_values import Body, part
from reconciler.drivers.redfish.http.parallel_requests import for_each
from reconciler.drivers.redfish.read.discovery import discover, inline_metrics, uuid_of
from reconciler.drivers.redfish.read.environment_metrics import is_disabled, offers_persistence
from reconciler.drivers.redfish.read.inventory import BmcChip, BmcInventory
from reconciler.drivers.redfish.read.listing import WITH_METRICS, digest, members

# Adding a GPU takes a restart of the server, which takes longer than this.
_LIST_EVERY = 120


class StaleInventory(Exception):
    """The hardware is not as the inventory has it."""


class InventoryCheck:
    """One call's view of a BMC. Other calls may be using the same inventory; a walk gives `keep` a new one."""

    def __init__(
        self, client: RedfishClient, inventory: BmcInventory | None, keep: Callable[[BmcInventory], None]
    ) -> None:
        self.client = client
        self.inventory = inventory
        self.walked = False
        """The inventory is from this call, so walking again would find nothing new."""
        self._keep = keep
        self._inline: dict[BmcChip, Body] = {}

    def through(self, lane: RedfishClient) -> "InventoryCheck":
        """The same view, for one of the call's lanes."""
        if lane is self.client:
            return self
        inventory_check = copy.copy(self)
        inventory_check.client = lane
        return inventory_check

    async def current_inventory(self, *, any_age: bool = False) -> BmcInventory:
        if self.inventory and (any_age or self.walked or self.inventory.fresh(self.client.address)):
            return self.inventory
        return await self.walk()

    async def walk(self) -> BmcInventory:
        if self.inventory:
            self.inventory.whole = False  # Should this walk fail, the next call tries again.
        earlier = self.inventory
        self.inventory, self._inline = await discover(self.client, earlier)
        self.walked = True
        if earlier:
            _note_replacements(earlier.gpus, self.inventory.gpus)
        self._keep(self.inventory)
        return self.inventory

    async def expand(self, inventory: BmcInventory) -> None:
        """Fetch every chip's identity and metrics at once, for `metrics` to hand out."""
        self._inline = {}
        listed: dict[str, Body] = {}
        try:
            for path, expected in inventory.collections.items():
                found = await members(self.client, path, WITH_METRICS)
                if digest(found) != expected:
                    raise StaleInventory
                listed |= found
        except Unreadable as problem:
            if problem.status == 404:
                raise StaleInventory from None
            inventory.expand = False  # One sick GPU can fail the whole reply.
            return
        slots = [slot for slot in (*inventory.gpus, *inventory.cpus) if "ProcessorType" in listed.get(slot.path, ())]
        if any(slot.uuid and slot.uuid != uuid_of(listed[slot.path]) for slot in slots):
            raise StaleInventory
        for slot in slots:
            slot.hearsay = False
        self._inline = {slot: body for slot in slots if slot.metrics and (body := inline_metrics(listed[slot.path]))}
        inventory.expand = bool(self._inline)

    async def check_members(self, inventory: BmcInventory) -> None:
        """Look for GPUs that have appeared: in each command, now and then, and always while some seem missing."""
        count = len(inventory.gpus)
        # One or two may be a whole server, or what is left of one; asking is cheap there either way.
        complete = count >= 4 and count.bit_count() == 1 and not any(slot.absent for slot in inventory.gpus)
        if complete and time.time() - inventory.listed_at < _LIST_EVERY:
            return
        for path, expected in inventory.collections.items():
            try:
                if digest(await members(self.client, path)) != expected:
                    raise StaleInventory
            except Unreadable as problem:
                if complete and problem.status != 404:
                    return  # The GPUs that are known can still be capped.
                raise StaleInventory from None
        inventory.listed_at = time.time()

    async def check_identity(self, slots: Iterable[BmcChip]) -> None:
        async def check(lane: RedfishClient, slot: BmcChip) -> None:
            try:
                if slot.uuid and uuid_of(await lane.get(slot.path)) != slot.uuid:
                    raise StaleInventory
            except Unreadable:
                raise StaleInventory from None
            slot.hearsay = False

        await for_each(self.client, slots, check)

    def expanded_metrics(self, slot: BmcChip) -> Body | None:
        return self._inline.get(slot)

    def forget_metrics(self, slot: BmcChip) -> None:
        """What was fetched before a write is no read-back."""
        self._inline.pop(slot, None)

    async def metrics(self, slot: BmcChip, *, cpu: bool) -> Body:
        if not slot.metrics:
            raise Unreadable("it is missing from the BMC's list" if slot.absent else "the BMC shows no power limit")
        body = self._inline.pop(slot, None) or await self.client.get(slot.metrics)
        if "PowerLimitWatts" in body:
            slot.persistence = offers_persistence(body)
        if cpu and is_disabled(body) and (control := self.control(body)):
            limit = body["PowerLimitWatts"]
            # The control has the last word on its mode, which matters only below the maximum.
            if limit.get("SetPoint") != limit.get("AllowableMax"):
                limit["ControlMode"] = (await self.client.get(control)).get("ControlMode", "Disabled")
        return body

    def control(self, metrics: Body) -> str | None:
        """The control behind a CPU's limit, if it is the CPU's own and not a board's."""
        path = self.client.address.resolve(part(metrics, "PowerLimitWatts").get("DataSourceUri")) or ""
        owner, controls, name = path.rpartition("/Controls/")
        own = "CPU" in owner.rpartition("/")[2] + name or "TDPPower" in name
        return path if controls and own else None


def _note_replacements(earlier: Sequence[BmcChip], present: Sequence[BmcChip]) -> None:
    """What this process read under the id of a GPU that it never saw was its replacement's, and so is the write."""
    old, new = {slot.id for slot in earlier}, {slot.id for slot in present}
    gone = {slot.path: slot.id for slot in earlier if slot.hearsay and slot.id not in new}
    for slot in present:
        if slot.id not in old and not slot.absent:
            slot.read_as = gone.get(slot.path, "")


def odd_ones_out(slots: Sequence[BmcChip], treatment: Mapping[BmcChip, Hashable]) -> list[BmcChip]:
    """All but the largest set of slots that are treated alike. With these in place, no other swap matters."""
    counts = Counter(treatment.get(slot) for slot in slots)
    usual = max(counts, key=counts.__getitem__, default=None)
    return [slot for slot in slots if treatment.get(slot) != usual]
