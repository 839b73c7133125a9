"""Write caps and workload profiles to GPUs by UUID, and read them back to decide each write's outcome."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from numbers import Integral

from reconciler.drivers.nvml.agent import FUNCTION_NOT_FOUND
from reconciler.drivers.nvml.agent_pool import AgentPool
from reconciler.drivers.nvml.agent_session import AgentSession
from reconciler.drivers.nvml.problems import NvmlFailure
from reconciler.drivers.nvml.reading import watts_up
from reconciler.drivers.protocol import WriteProgress
from reconciler.model.observed import Write, WriteResult

# The binding silently wraps what does not fit 32 bits: 2^32 + 300000 mW would set 300 W.
_MAX_WATTS = (2**32 - 1) // 1000
_MAX_MASK = 2**255 - 1


def never_sent(progress: WriteProgress | None, write: Write, why: str) -> WriteResult:
    return _reported(progress, WriteResult(write, "refused", detail=why))


async def write_node(
    agents: AgentPool, writes: Sequence[Write], may_write: Callable[[], bool], progress: WriteProgress | None
) -> list[WriteResult]:
    stopped = False

    def clear_to_send(write: Write) -> bool:
        nonlocal stopped
        stopped = stopped or not may_write()
        if progress and not stopped:
            progress.sending(write)
        return not stopped

    async def attempt(session: AgentSession, write: Write) -> WriteResult:
        return _reported(progress, await _GpuWrite(session, write, partial(clear_to_send, write)).run())

    return await agents.each(writes, attempt, partial(never_sent, progress))


def _reported(progress: WriteProgress | None, result: WriteResult) -> WriteResult:
    if progress:
        progress.finished(result)
    return result


def _check(write: Write) -> None:
    if write.chip.cpu:
        raise NvmlFailure("NVML cannot cap a CPU: use the redfish driver")
    if not write.id:
        raise NvmlFailure("the GPU's UUID could not be read, and a write never goes by index")
    if write.watts is not None and not write.reset and not _whole(write.watts, 1, _MAX_WATTS):
        raise NvmlFailure(f"{write.watts} is not a whole number of watts that NVML can take")
    if write.profiles is not None and not _whole(write.profiles, 0, _MAX_MASK):
        raise NvmlFailure(f"{write.profiles} is not a mask of workload profiles")


def _whole(value: object, lowest: int, highest: int) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and lowest <= int(value) <= highest


class _GpuWrite:
    """One write. It is refused only while nothing that was sent for it can have changed the GPU."""

    def __init__(self, session: AgentSession, write: Write, clear_to_send: Callable[[], bool]) -> None:
        self._session = session
        self._write = write
        self._clear_to_send = clear_to_send
        self._may_have_landed = False
        self._cap: int | None = None

    async def run(self) -> WriteResult:
        write = self._write
        try:
            _check(write)
            await self._session.call("find", write.id, int(write.chip.number))
            if write.reset or write.watts is not None:
                await self._set_cap()
            else:
                self._cap = watts_up(await self._session.call("limit"))
            if write.profiles is not None:
                await self._set_profiles(int(write.profiles))
        except NvmlFailure as problem:
            return WriteResult(write, "unconfirmed" if self._may_have_landed else "refused", self._cap, str(problem))
        return WriteResult(write, "confirmed", self._cap, draw=await self._draw())

    async def _draw(self) -> float | None:
        with suppress(NvmlFailure):
            if milliwatts := await self._session.call("draw"):
                return float(milliwatts / 1000)
        return None

    async def _set_cap(self) -> None:
        bounds = await self._session.call("bounds")
        wanted = bounds["default"] if self._write.reset else int(self._write.watts or 0) * 1000
        lowest, highest = bounds["minimum"], bounds["maximum"]
        if not wanted:
            raise NvmlFailure("the GPU does not report its default limit")
        if lowest and highest and not lowest <= wanted <= highest:
            raise NvmlFailure(
                f"{wanted / 1000:g} W is outside the GPU's range of {lowest / 1000:g} to {highest / 1000:g} W"
            )
        doubt = await self._send("set_limit", wanted)
        found = await self._session.call("limit")
        self._cap = watts_up(found)
        if found != wanted:
            raise doubt or NvmlFailure(f"NVML accepted {wanted / 1000:g} W, but the limit reads {found / 1000:g} W")

    async def _set_profiles(self, wanted: int) -> None:
        before = (await self._session.call("profiles"))["requested"]
        if before == wanted:
            return
        try:
            doubt = await self._send("update_profiles", wanted or before, not wanted)
        except NvmlFailure as problem:
            if problem.code != FUNCTION_NOT_FOUND:
                raise
            doubt = None
            for mask, clear in ((before & ~wanted, True), (wanted & ~before, False)):
                if mask and not doubt:
                    doubt = await self._send("request_profiles", mask, clear)
        if (await self._session.call("profiles"))["requested"] != wanted:
            raise doubt or NvmlFailure("NVML accepted the workload profiles, but others read back")

    async def _send(self, name: str, *arguments: object) -> NvmlFailure | None:
        """Make one NVML write. An error that leaves it in doubt is returned, for the read back to settle."""
        if self._session.seconds_left <= 0:
            raise NvmlFailure("not sent, because the timeout had passed")
        if not self._clear_to_send():
            raise NvmlFailure("not sent, because the pass stopped writing")
        may_have_landed, self._may_have_landed = self._may_have_landed, True
        try:
            await self._session.call(name, *arguments)
        except NvmlFailure as problem:
            if problem.turned_down:
                self._may_have_landed = may_have_landed
            if problem.turned_down or not self._session.usable:
                raise
            return problem
        return None
