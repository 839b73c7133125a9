"""Read a node's chips."""

from reconciler.drivers.redfish.bodies import mask
from reconciler.drivers.redfish.failure import Failure, Unreadable
from reconciler.drivers.redfish.inventory import Inventory, Slot
from reconciler.drivers.redfish.metrics import chip_reading
from reconciler.drivers.redfish.survey import Stale, Survey, odd_ones_out
from reconciler.model.observed import ChipReading, NodeReading


async def read_node(survey: Survey, known_caps: dict[str, int | None], *, cpus: bool, profiles: bool) -> NodeReading:
    """`known_caps` holds, by path, the caps that this process last saw on GPUs of checked identity."""
    try:
        return await _read(survey, await survey.stock(), known_caps, cpus, profiles)
    except Stale:
        return await _read(survey, await survey.walk(), known_caps, cpus, profiles)


async def _read(
    survey: Survey, inventory: Inventory, known_caps: dict[str, int | None], cpus: bool, profiles: bool
) -> NodeReading:
    if not survey.walked and inventory.expand:
        await survey.expand(inventory)
    checked = survey.walked or inventory.expand
    if not checked:
        await survey.check_members(inventory)
    readings: dict[Slot, ChipReading] = {}
    errors = []
    for slot in (*inventory.gpus, *(inventory.cpus if cpus else ())):
        cpu = slot in inventory.cpus
        try:
            readings[slot] = chip_reading(slot.id, await survey.metrics(slot, cpu=cpu), cpu=cpu)
        except Unreadable as problem:
            if problem.status == 404 and not survey.walked:
                raise Stale from None
            readings[slot] = ChipReading(slot.id, None, problem=str(problem))
            if slot.metrics:
                errors.append(str(problem))
    if errors and len(errors) == len(readings):
        raise Failure(errors[0])
    if not checked and any(known_caps.get(slot.path) != readings[slot].cap for slot in inventory.gpus):
        await survey.check_identity(odd_ones_out(inventory.gpus, {slot: chip.cap for slot, chip in readings.items()}))
    known_caps.clear()
    known_caps.update((slot.path, readings[slot].cap) for slot in inventory.gpus)
    gpus = [await _with_profiles(survey, s, readings[s]) if profiles else readings[s] for s in inventory.gpus]
    return NodeReading(tuple(gpus), tuple(readings[slot] for slot in inventory.cpus if cpus), product=inventory.product)


async def _with_profiles(survey: Survey, slot: Slot, chip: ChipReading) -> ChipReading:
    try:
        body = await survey.visit.get(slot.profiles) if slot.profiles else {}
    except Unreadable:
        return chip
    supported, requested = mask(body.get("SupportedProfileMask")), mask(body.get("RequestedProfileMask"))
    if not supported or requested is None:
        return chip
    return chip._replace(profiles=requested, supported_profiles=supported)
