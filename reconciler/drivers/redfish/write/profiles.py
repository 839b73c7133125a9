"""Enable and disable a GPU's workload profiles until they match the wanted mask."""

from collections.abc import Callable

from reconciler.drivers.redfish.http.client import RedfishClient
from reconciler.drivers.redfish.http.failure import Unreadable
from reconciler.drivers.redfish.http.json_values import mask, part
from reconciler.drivers.redfish.read.inventory import BmcChip
from reconciler.drivers.redfish.write.sending import ChangeSender
from reconciler.model.observed import Outcome


async def set_profiles(
    client: RedfishClient, sender: ChangeSender, chip: BmcChip, wanted: int, sending: Callable[[], None]
) -> tuple[Outcome, str]:
    """Enabling adds to the set, so the extras are disabled first.

    The mask that a BMC shows may lag by 30 s or more. So actions that it accepted are confirmed unless it shows a
    change that they do not explain, and a bit that we changed is not believed until it has been seen to change.
    """
    outcome: Outcome = "refused"
    try:
        body = await client.get(chip.profiles) if chip.profiles else {}
        before = mask(body.get("RequestedProfileMask")) or 0
        changing = (before ^ wanted) | chip.unseen_profiles
        if not changing:
            return "confirmed", ""
        if wanted & ~(mask(body.get("SupportedProfileMask")) or 0):
            return outcome, "the GPU does not support these workload profiles"
        doubt = ""
        for verb, bits in (("Disable", changing & ~wanted), ("Enable", changing & wanted)):
            if not bits:
                continue
            action = part(body, "Actions", f"#NvidiaWorkloadPower.{verb}Profiles")
            if not (target := client.address.resolve(action.get("target"))):
                return outcome, "the BMC offers no action to change workload profiles"
            chip.unseen_profiles |= bits
            answer = await sender.post(target, {"ProfileMask": hex(bits)}, sending)
            if answer.effect == "refused":
                return outcome, answer.detail
            outcome, doubt = "unconfirmed", doubt or answer.detail
        after = mask((await client.get(chip.profiles)).get("RequestedProfileMask"))
    except Unreadable as problem:
        return outcome, str(problem)
    if after == wanted != before:
        chip.unseen_profiles = 0
        return "confirmed", ""
    if not doubt and after is not None and not (after ^ wanted) & ~changing:
        return "confirmed", ""
    return outcome, doubt or "the workload profiles were not read back as requested"
