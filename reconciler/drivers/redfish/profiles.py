"""Bring a GPU's requested workload profiles to a mask."""

from reconciler.drivers.redfish.bodies import mask, part
from reconciler.drivers.redfish.failure import Unreadable
from reconciler.drivers.redfish.inventory import Slot
from reconciler.drivers.redfish.sending import Sender
from reconciler.drivers.redfish.visit import Visit
from reconciler.model.observed import Outcome


async def set_profiles(visit: Visit, sender: Sender, slot: Slot, wanted: int) -> tuple[Outcome, str]:
    """Enabling adds to the set, so the extras are disabled first."""
    outcome: Outcome = "refused"
    try:
        body = await visit.get(slot.profiles) if slot.profiles else {}
        requested = mask(body.get("RequestedProfileMask")) or 0
        if requested == wanted:
            return "confirmed", ""
        if wanted & ~(mask(body.get("SupportedProfileMask")) or 0):
            return outcome, "the GPU does not support these workload profiles"
        for verb, bits in (("Disable", requested & ~wanted), ("Enable", wanted & ~requested)):
            if not bits:
                continue
            action = part(body, "Actions", f"#NvidiaWorkloadPower.{verb}Profiles")
            if not (target := visit.address.resolve(action.get("target"))):
                return outcome, "the BMC offers no action to change workload profiles"
            answer = await sender.post(target, {"ProfileMask": hex(bits)})
            if answer.verdict == "refused":
                return outcome, answer.detail
            outcome = "unconfirmed"
        if mask((await visit.get(slot.profiles)).get("RequestedProfileMask")) == wanted:
            return "confirmed", ""
    except Unreadable as problem:
        return outcome, str(problem)
    return outcome, "the workload profiles were not read back as requested"
