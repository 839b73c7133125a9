"""Read a node's chips."""

from reconciler.drivers.redfish.http.client import RedfishClient
from reconciler.drivers.redfish.http.failure import Failure, Unreadable
from reconciler.drivers.redfish.http.json_values import mask
from reconciler.drivers.redfish.http.parallel_requests import for_each
from reconciler.drivers.redfish.read.environment_metrics import chip_reading
from reconciler.drivers.redfish.read.inventory import BmcChip, BmcInventory
from reconciler.drivers.redfish.read.inventory_check import InventoryCheck, StaleInventory, odd_ones_out
from reconciler.model.observed import ChipReading, NodeReading


async def read_node(
    inventory_check: InventoryCheck, *, cpus: bool, profiles: bool, any_age: bool = False
) -> NodeReading:
    try:
        return await _read(inventory_check, await inventory_check.current_inventory(any_age=any_age), cpus, profiles)
    except StaleInventory:
        return await _read(inventory_check, await inventory_check.walk(), cpus, profiles)


async def read_chip(inventory_check: InventoryCheck, chip_id: str) -> NodeReading:
    """One chip in one request, or the whole node where that costs no more or the chip is not where it was."""
    inventory = await inventory_check.current_inventory(any_age=True)
    slot = next((slot for slot in (*inventory.gpus, *inventory.cpus) if slot.id == chip_id), None)
    cpu = slot in inventory.cpus
    if slot and not inventory.expand:
        try:
            chip = chip_reading(slot.id, await inventory_check.metrics(slot, cpu=cpu))
            if not inventory_check.walked and not cpu and _may_be_another_gpu(slot, chip):
                await inventory_check.check_identity([slot])
            return NodeReading(() if cpu else (chip,), (chip,) if cpu else (), product=inventory.product)
        except Unreadable:
            pass
        except StaleInventory:
            await inventory_check.walk()
    elif not slot and not inventory_check.walked:
        await inventory_check.walk()
    return await read_node(inventory_check, cpus=cpu or not slot, profiles=False, any_age=True)


def _may_be_another_gpu(slot: BmcChip, chip: ChipReading) -> bool:
    """A reset shows on whichever GPU is in the slot, unless that one kept a persistent cap through it."""
    if slot.known_cap not in (None, chip.cap):
        return True
    return bool(slot.persistence) and chip.cap != (chip.default or chip.maximum)


async def _read(inventory_check: InventoryCheck, inventory: BmcInventory, cpus: bool, profiles: bool) -> NodeReading:
    known_caps = {slot: slot.known_cap for slot in inventory.gpus}
    checked = inventory_check.walked
    if not checked and inventory.expand:
        await inventory_check.expand(inventory)
        checked = inventory.expand
    if not checked:
        await inventory_check.check_members(inventory)
    readings = await _read_chips(inventory_check, inventory, cpus)
    if not checked and any(cap != readings[slot].cap for slot, cap in known_caps.items()):
        await inventory_check.check_identity(
            odd_ones_out(inventory.gpus, {slot: chip.cap for slot, chip in readings.items()})
        )
    for slot, cap in known_caps.items():
        if slot.known_cap == cap:  # Otherwise a write beside this read knows better.
            slot.known_cap = readings[slot].cap

    async def add_profiles(lane: RedfishClient, slot: BmcChip) -> None:
        readings[slot] = await _with_profiles(lane, slot, readings[slot])

    await for_each(inventory_check.client, inventory.gpus if profiles else (), add_profiles)
    gpus = tuple(readings[slot] for slot in inventory.gpus)
    return NodeReading(gpus, tuple(readings[slot] for slot in inventory.cpus if cpus), product=inventory.product)


async def _read_chips(
    inventory_check: InventoryCheck, inventory: BmcInventory, cpus: bool
) -> dict[BmcChip, ChipReading]:
    readings: dict[BmcChip, ChipReading] = {}
    errors = []

    async def read(lane: RedfishClient, slot: BmcChip) -> None:
        try:
            metrics = await inventory_check.through(lane).metrics(slot, cpu=slot in inventory.cpus)
            readings[slot] = chip_reading(slot.id, metrics)
        except Unreadable as problem:
            if problem.status == 404 and not inventory_check.walked:
                raise StaleInventory from None
            readings[slot] = ChipReading(slot.id, None, problem=str(problem))
            if slot.metrics:
                errors.append(str(problem))

    await for_each(inventory_check.client, (*inventory.gpus, *(inventory.cpus if cpus else ())), read)
    if errors and len(errors) == len(readings):
        raise Failure(errors[0])
    return readings


async def _with_profiles(client: RedfishClient, slot: BmcChip, chip: ChipReading) -> ChipReading:
    try:
        body = await client.get(slot.profiles) if slot.profiles else {}
    except Unreadable:
        return chip
    supported, requested = mask(body.get("SupportedProfileMask")), mask(body.get("RequestedProfileMask"))
    if not supported or requested is None:
        return chip
    return chip._replace(profiles=requested, supported_profiles=supported)
