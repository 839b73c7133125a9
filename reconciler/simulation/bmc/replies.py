"""Build Redfish replies, and apply the faults that can affect any request, such as a hang."""

import asyncio
from typing import Any

from aiohttp import web
from pydantic_core import from_json, to_json

from reconciler.simulation.bmc.faults import Faults

_REJECTIONS = (
    ("unauthorized", 401, "NoValidSession"),
    ("throttled", 429, "ServiceTemporarilyUnavailable"),
    ("unavailable", 503, "ServiceTemporarilyUnavailable"),
    ("bad-gateway", 502, "OperationFailed"),
)


def reply(body: object, status: int = 200, headers: dict[str, str] | None = None) -> web.Response:
    return web.Response(body=to_json(body), status=status, headers=headers, content_type="application/json")


def failure(status: int, name: str, *arguments: str, headers: dict[str, str] | None = None) -> web.Response:
    code = f"OpenBMC.0.4.1.{name}" if name == "AsyncError" else f"Base.1.18.1.{name}"
    message = {"MessageId": code, "Message": name, "MessageArgs": arguments}
    return reply({"error": {"code": code, "message": name, "@Message.ExtendedInfo": [message]}}, status, headers)


async def json_body(request: web.BaseRequest) -> dict[str, Any] | None:
    """The JSON object in a request, if there is one."""
    try:
        body = from_json(await request.read())
    except ValueError:
        return None
    return body if isinstance(body, dict) else None


def drop(request: web.BaseRequest) -> web.Response:
    if request.transport:
        request.transport.abort()
    return web.Response(status=500)


async def hang(request: web.BaseRequest) -> web.Response:
    """Say nothing until the client, or the simulator, closes the connection."""
    while request.transport and not request.transport.is_closing():  # noqa: ASYNC110
        await asyncio.sleep(0.25)
    return drop(request)


async def apply_request_fault(faults: Faults, request: web.BaseRequest) -> web.Response | None:
    if faults.trigger("down"):
        return drop(request)
    if faults.trigger("hung"):
        return await hang(request)
    if fault := faults.trigger("slow"):
        await asyncio.sleep(fault.value_or(1))
    for kind, status, name in _REJECTIONS:
        if fault := faults.trigger(kind):
            return failure(status, name, headers=None if fault.value is None else {"Retry-After": f"{fault.value:.0f}"})
    if faults.trigger("garbage"):
        return web.Response(text="<html>Starting up", content_type="application/json")
    return None
