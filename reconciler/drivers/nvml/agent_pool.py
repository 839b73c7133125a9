"""Run one call's jobs, one for each GPU, so that a GPU that hangs holds up only its own."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import Any, NamedTuple, TypeVar

from reconciler.drivers.nvml.agent_session import AgentSession, Process
from reconciler.drivers.nvml.problems import NvmlFailure

Job = TypeVar("Job")
Result = TypeVar("Result")

_PATIENCE = 1.0
"""Seconds after which the next job stops waiting for this one. A healthy GPU answers in milliseconds."""
_PATIENCE_IN_A_CUT = 0.25


class Greeting(NamedTuple):
    gpus: int
    root: bool
    admin: bool | None


class AgentPool:
    """The agents of one read or write. They share its deadline, and there is only one unless a GPU stalls."""

    def __init__(self, launch: Callable[[float], Awaitable[Process]], timeout: float, *, cut: bool) -> None:
        self._launch = launch
        self._timeout = timeout
        self._patience = _PATIENCE_IN_A_CUT if cut else _PATIENCE
        self._deadline = asyncio.get_running_loop().time() + timeout
        self._processes: list[Process] = []
        self._free: AgentSession | None = None
        self._dismissed = False

    async def start(self) -> Greeting:
        await self._hire()
        return self._greeting

    async def each(
        self,
        jobs: Sequence[Job],
        work: Callable[[AgentSession, Job], Coroutine[Any, Any, Result]],
        undone: Callable[[Job, str], Result],
    ) -> list[Result]:
        """Begin the jobs in order. `undone` gives the result of one that never began."""
        tasks: list[asyncio.Task[Result]] = []
        rest: list[Result] = []
        async with asyncio.TaskGroup() as group:
            for place, job in enumerate(jobs):
                try:
                    session = self._free or await self._hire()
                except NvmlFailure as problem:
                    rest = [undone(left, str(problem)) for left in jobs[place:]]
                    break
                task = group.create_task(work(session, job))
                tasks.append(task)
                await asyncio.wait([task], timeout=min(self._patience, session.seconds_left / (len(jobs) - place + 1)))
                if not (task.done() and session.usable):
                    self._free = None
        return [task.result() for task in tasks] + rest

    async def dismiss(self) -> None:
        self._dismissed = True
        await asyncio.gather(*(process.stop() for process in self._processes))

    async def _hire(self) -> AgentSession:
        if not self._dismissed:
            self._processes.append(await self._launch(self._deadline))
        if self._dismissed:
            raise NvmlFailure("the driver was closed")
        session = AgentSession(self._processes[-1], self._deadline, self._timeout)
        # A little longer than the deadline here, so that a hang is seen as a hang and not as a crash.
        hello = await session.call("start", session.seconds_left + 0.25)
        self._greeting = Greeting(hello["count"], hello["root"], hello["admin"])
        self._free = session
        return session
