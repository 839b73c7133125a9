"""Tell a receiver what each pass did. They are read from the history, so passes of other processes are told too."""

import asyncio
import hmac
import json
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import asdict

import aiohttp

from reconciler.engine.watch.log import Log
from reconciler.model.diagnostics import Diagnostic, warning
from reconciler.model.history import PassRecord
from reconciler.model.units import format_time
from reconciler.state.protocol import Store

SIGNATURE = "X-Reconciler-Signature"
MOST_QUEUED = 1000
SECONDS_BETWEEN_TRIES = (1, 5, 25)


def events_of(record: PassRecord, last: PassRecord | None) -> Iterator[dict[str, object]]:
    def about(found: PassRecord | None, *codes: str) -> dict[str, Diagnostic]:
        diagnostics = found.diagnostics if found else ()
        return {diagnostic.subject: diagnostic for diagnostic in diagnostics if diagnostic.code in codes}

    for step in record.steps:
        if step.verb in ("steal", "giveback"):
            yield {"event": step.verb, **{key: value for key, value in asdict(step).items() if key != "verb"}}
    for move in record.moves:
        if move.kind == "preempt":
            yield {"event": "preemption", "group": move.group, "reason": move.reason}
    refused = about(record, "rejected", "denied")
    for group in sorted(refused.keys() - about(last, "rejected", "denied").keys()):
        yield {"event": "rejection", "group": group, "reason": refused[group].message}
    over = about(record, "not-compliant").keys()
    if record.compliant != (last.compliant if last else True) or over != about(last, "not-compliant").keys():
        yield {"event": "compliance", "compliant": record.compliant, "budgets": sorted(filter(None, over))}
    now, before = about(record, "excursion"), about(last, "excursion")
    for element in sorted(now.keys() ^ before.keys()):
        yield {"event": "excursion", "element": element, "active": element in now}


@asynccontextmanager
async def announcing(urls: Sequence[str], secret: str, store: Store, log: Log) -> AsyncIterator[Callable[[], None]]:
    """Yields what to call to send whatever is new. That call never waits for a receiver."""
    queues: list[asyncio.Queue[bytes]] = [asyncio.Queue(MOST_QUEUED) for _ in urls]
    last = next(iter(store.history(1)), None)

    def look() -> None:
        nonlocal last
        newest = next(iter(store.history(1)), None)
        behind = newest.number - (last.number if last else 0) if newest else 0
        for record in reversed(store.history(min(behind + 10, MOST_QUEUED)) if behind > 0 else []):
            if last is None or record.number > last.number:
                if events := list(events_of(record, last)):
                    enqueue(_body(record, events))
                last = record
        last = last if behind > 0 else newest

    def enqueue(body: bytes) -> None:
        for queue in queues:
            if queue.full():
                queue.get_nowait()
                queue.task_done()
            queue.put_nowait(body)

    async def deliver(session: aiohttp.ClientSession, number: int) -> None:
        while True:
            body = await queues[number].get()
            if problem := await _post(session, urls[number], body, secret):
                # The URL itself may be a secret.
                log.problems([warning("webhook", f"webhook {number + 1} was not delivered: {problem}")])
            queues[number].task_done()

    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=10)) as session:
        senders = [asyncio.create_task(deliver(session, number)) for number in range(len(urls))]
        try:
            yield look
        finally:
            with suppress(TimeoutError):
                await asyncio.wait_for(asyncio.gather(*(queue.join() for queue in queues)), 1)
            for sender in senders:
                sender.cancel()
            await asyncio.wait(senders)


def _body(record: PassRecord, events: list[dict[str, object]]) -> bytes:
    revision = record.revision.commit if record.revision else None
    body = {"format": 1, "pass": record.number, "at": format_time(record.at), "revision": revision, "events": events}
    return json.dumps(body).encode()


async def _post(session: aiohttp.ClientSession, url: str, body: bytes, secret: str) -> str | None:
    """What went wrong at the last try, if they all failed."""
    headers = {
        "Content-Type": "application/json",
        SIGNATURE: f"sha256={hmac.new(secret.encode(), body, 'sha256').hexdigest()}",
    }
    problem = None
    for pause in (0, *SECONDS_BETWEEN_TRIES):
        await asyncio.sleep(pause)
        try:
            async with session.post(url, data=body, headers=headers, allow_redirects=False) as reply:
                if reply.status < 300:
                    return None
                problem = f"it answered {reply.status}"
        except (aiohttp.ClientError, TimeoutError, ValueError) as failure:
            problem = type(failure).__name__
    return problem
