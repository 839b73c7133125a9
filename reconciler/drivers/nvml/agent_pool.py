"""Run a call's work for each GPU on an agent, and start another agent if a GPU hangs, so the rest go on."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import Any, NamedTuple, TypeVar

from reconciler.drivers.nvml.agent_session import AgentSession, Process
from reconciler.drivers.nvml.problems import NvmlFailure

Job = TypeVar("Job")
Result = TypeVar("Result")

_STALL_SECONDS = 1.0
"""Seconds after which the next job stops waiting for this one. A healthy GPU answers in milliseconds."""
_STALL_SECONDS_IN_A_CUT = 0.25


class NodeInfo(NamedTuple):
    gpus: int
    root: bool
    admin: bool | None


class AgentPool:
    """The agents of one read or write. They share its deadline, and there is only one unless a GPU stalls."""

    def __init__(self, launch: Callable[[float], Awaitable[Process]], timeout: float, *, cut: bool) -> None:
        self._launch = launch
        self._timeout = timeout
        self._stall_seconds = _STALL_SECONDS_IN_A_CUT if cut else _STALL_SECONDS
        self._deadline = asyncio.get_running_loop().time() + timeout
        self._processes: list[Process] = []
        self._idle_session: AgentSession | None = None
        self._stopped = False

    async def start(self) -> NodeInfo:
        await self._start_agent()
        return self._node_info

    async def each(
        self,
        jobs: Sequence[Job],
        work: Callable[[AgentSession, Job], Coroutine[Any, Any, Result]],
        not_started: Callable[[Job, str], Result],
    ) -> list[Result]:
        """Begin the jobs in order. `not_started` gives the result of one that never began."""
        tasks: list[asyncio.Task[Result]] = []
        rest: list[Result] = []
        async with asyncio.TaskGroup() as group:
            for place, job in enumerate(jobs):
                try:
                    session = self._idle_session or await self._start_agent()
                except NvmlFailure as problem:
                    rest = [not_started(left, str(problem)) for left in jobs[place:]]
                    break
                task = group.create_task(work(session, job))
                tasks.append(task)
                await asyncio.wait(
                    [task], timeout=min(self._stall_seconds, session.seconds_left / (len(jobs) - place + 1))
                )
                if not (task.done() and session.usable):
                    self._idle_session = None
        return [task.result() for task in tasks] + rest

    async def stop(self) -> None:
        self._stopped = True
        await asyncio.gather(*(process.stop() for process in self._processes))

    async def _start_agent(self) -> AgentSession:
        if not self._stopped:
            self._processes.append(await self._launch(self._deadline))
        if self._stopped:
            raise NvmlFailure("the driver was closed")
        session = AgentSession(self._processes[-1], self._deadline, self._timeout)
        # A little longer than the deadline here, so that a hang is seen as a hang and not as a crash.
        answer = await session.call("start", session.seconds_left + 0.25)
        self._node_info = NodeInfo(answer["count"], answer["root"], answer["admin"])
        self._idle_session = session
        return session
