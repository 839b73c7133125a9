"""Send one change, and say what the reply proves about it."""

import asyncio
import time
from typing import Literal, NamedTuple

from pydantic_core import to_json

from reconciler.drivers.redfish.bodies import Body, Reply, items, part, text
from reconciler.drivers.redfish.failure import Failure, Lost, Silence
from reconciler.drivers.redfish.inventory import IF_MATCH_STYLES, IfMatch, Inventory
from reconciler.drivers.redfish.login import SENDING
from reconciler.drivers.redfish.visit import Visit, retry_after

_BUSY, _TIMED_OUT = "0x50a", "0x600"
_BUSY_PAUSE = 0.3
_MAX_DROPS = 2
_FAILED_TASKS = ("Exception", "Killed", "Cancelled")


class Answer(NamedTuple):
    verdict: Literal["accepted", "refused", "failed", "unknown"]
    """A `failed` change is over, though it may have landed. An `unknown` one may land yet."""
    detail: str = ""
    status: int = 0


class Sender:
    """Raises Lost if a change may have landed unanswered, and any other Failure only if it cannot have."""

    def __init__(self, visit: Visit, seconds: float) -> None:
        self._visit = visit
        self._seconds = seconds
        self._retry_busy = True
        self._drops = 0

    async def post(self, path: str, body: Body) -> Answer:
        return await self._judge(await self._send("POST", path, SENDING, body))

    async def patch(self, path: str, body: Body, inventory: Inventory) -> Answer:
        styles = [inventory.if_match, *(style for style in IF_MATCH_STYLES if style != inventory.if_match)]
        for style in styles:
            if (headers := await self._precondition(path, style)) is None:
                continue
            try:
                reply = await self._send("PATCH", path, headers, body)
            except Lost as problem:
                # Unlike silence, a dropped connection leaves a BMC that can be asked what became of the write.
                self._drops += 1
                if isinstance(problem, Silence) or self._drops > _MAX_DROPS:
                    raise
                return Answer("failed", str(problem))
            if reply.status not in (412, 428):
                if reply.ok:
                    inventory.if_match = style
                break
        return await self._judge(reply)

    async def _precondition(self, path: str, style: IfMatch) -> dict[str, str] | None:
        if style in ("star", "none"):
            return SENDING | {"If-Match": "*"} if style == "star" else SENDING
        try:
            reply = await self._visit.fetch(path)
        except Lost as problem:
            raise Failure(str(problem)) from None
        etag = reply.headers.get("ETag") or text(part(reply.json()).get("@odata.etag"))
        if not reply.ok or not etag:
            return None
        return SENDING | {"If-Match": etag.removeprefix("W/") if style == "strong" else etag}

    async def _send(self, method: str, path: str, headers: dict[str, str], body: Body) -> Reply:
        reply = await self._visit.request(method, path, headers, to_json(body), self._seconds)
        if self._retry_busy and _says(reply, _BUSY) and await self._visit.pause(_BUSY_PAUSE):
            reply = await self._visit.request(method, path, headers, to_json(body), self._seconds)
            self._retry_busy = not _says(reply, _BUSY)
        return reply

    async def _judge(self, reply: Reply) -> Answer:
        if reply.status == 202:
            try:
                return await self._follow(reply)
            except Lost:
                raise
            except Failure as problem:
                raise Lost(str(problem)) from None
        return _answer(reply)

    async def _follow(self, reply: Reply) -> Answer:
        """Poll a task to its end."""
        visit, body = self._visit, part(reply.json())
        links = (reply.headers.get("Location"), body.get("TaskMonitor"), body.get("@odata.id"))
        if not (monitor := next(filter(None, map(visit.address.resolve, links)), None)):
            return Answer("unknown", "the BMC started a task that cannot be followed")
        deadline, interval = time.monotonic() + self._seconds, 0.05
        while True:
            state = part(reply.json()).get("TaskState")
            if state in _FAILED_TASKS:
                return Answer("refused", f"the BMC's task ended as {state}")
            if state == "Completed" or (reply.status != 202 and state is None):
                # Only these are surely the operation's own refusal, and not the monitor's.
                own = reply.ok or reply.status in (400, 405, 409, 412, 422) or _says(reply, _BUSY)
                return _answer(reply) if own else Answer("unknown", f"the BMC's task ended in {reply.summary()}")
            if (left := deadline - time.monotonic()) <= 0:
                raise Silence(f"timed out: the BMC's task did not end within {self._seconds:g}s")
            await asyncio.sleep(min(max(retry_after(reply), interval), left))
            interval = min(2 * interval, 2)
            reply = await visit.request("GET", monitor, None, None, visit.timeout)


def _answer(reply: Reply) -> Answer:
    status = reply.status
    if reply.ok:
        return Answer("accepted")
    if _says(reply, _BUSY):
        return Answer("refused", f"the device is busy ({reply.summary()})", status)
    if status == 405:
        return Answer("refused", "this BMC does not support the write (HTTP 405)", status)
    if (400 <= status < 500) or status in (501, 503):
        return Answer("refused", f"the BMC answered {reply.summary()}", status)
    over = status in (500, 502) and not _says(reply, _TIMED_OUT)
    return Answer("failed" if over else "unknown", f"the BMC answered {reply.summary()}", status)


def _says(reply: Reply, code: str) -> bool:
    if reply.status != 500:
        return False
    return any(
        text(value).lower() == code for message in reply.messages() for value in items(message.get("MessageArgs"))
    )
