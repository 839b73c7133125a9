"""Call a driver as the engine does, and fail the test if a call raises, never ends or misreports its writes."""

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from pkgutil import resolve_name
from typing import Any, Generic, Self, TypeVar, cast

import pytest

from reconciler.drivers.conformance.fakes import FakeDevice, FakeNode
from reconciler.drivers.protocol import Driver
from reconciler.model.documents.drivers import DeviceSettings, DriverSettings
from reconciler.model.documents.installed import GROUPS, installed
from reconciler.model.observed import Chip, NodeReading, Write, WriteResult
from reconciler.model.site import Node

Result = TypeVar("Result")
Fake = TypeVar("Fake", bound=FakeDevice)

NODE_NAME = "conformance-node"
SHORT_TIMEOUT = 1.0
"""For calls that are meant to time out. The others get a timeout that outlasts the test."""


class Harness(Generic[Fake]):
    """Owns the event loop, which runs only while the test waits for something."""

    def __init__(self, fake: Fake, kind: type[DeviceSettings], patience: float) -> None:
        self.fake = fake
        self.loop = asyncio.new_event_loop()
        self._runner = asyncio.Runner(loop_factory=lambda: self.loop)
        self._kind = kind
        self._patience = patience
        self._drivers: list[Any] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.fake.heal()
        with self._runner:
            for driver in self._drivers:
                self._runner.run(asyncio.wait_for(driver.close(), self._patience))

    def settings(self, timeout: float | None = None) -> DeviceSettings:
        """Found through the entry point, as a config's are."""
        written = self.fake.settings(timeout or 10 * self._patience)
        name, found = str(written.get("type")), installed(self._kind)
        if name not in found.models:
            advice = f"install the package, with an entry point of that name in the group {GROUPS[self._kind]}"
            pytest.fail(f"the type {name} is not available: {found.broken.get(name, advice)}")
        return found.models[name].model_validate(written)

    def new_driver(self) -> Any:
        """Another instance, as another command would have."""
        self._drivers.append(resolve_name(self.settings().implementation)())
        return self._drivers[-1]

    def call(self, call: Coroutine[Any, Any, Result]) -> Result:
        return self.finish(self.loop.create_task(call))

    def finish(self, task: asyncio.Task[Result]) -> Result:
        self.wait_until(task.done, "the call did not end; give every request to the device the node's timeout")
        if problem := task.exception():
            raise AssertionError(f"the call raised {problem!r}; return a device's fault as a value") from problem
        return task.result()

    def cancel(self, task: asyncio.Task[Any]) -> None:
        task.cancel()
        self.wait_until(task.done, "a cancelled call did not end; do not wait for the device after a cancellation")
        assert task.cancelled(), "a cancelled call must raise CancelledError; do not catch it"

    def wait_until(self, condition: Callable[[], object], failure: str) -> None:
        deadline = self.loop.time() + self._patience
        while not condition():
            assert self.loop.time() < deadline, f"after {self._patience:g} s, {failure}"
            self.idle(0.005)

    def idle(self, seconds: float) -> None:
        self._runner.run(asyncio.sleep(seconds))

    def check_closes(self, driver: Any) -> None:
        self.call(driver.close())
        self._drivers.remove(driver)
        self.wait_until(
            lambda: not self.fake.open_connections() and not asyncio.all_tasks(self.loop),
            "something is still open; `close` must end every session, connection, child process and task",
        )


class WriteCall:
    """One call of `Driver.write`. It is the call's `may_write` and `progress`, and notes any misuse of them."""

    def __init__(self, writes: Sequence[Write], allow: Callable[["WriteCall"], bool], fake: FakeNode) -> None:
        self.task: asyncio.Task[list[WriteResult]]
        self.writes = writes
        self.times_asked = 0
        self.sent: list[Write] = []
        self.caps_when_sent: list[list[int]] = []
        self._allow = allow
        self._fake = fake
        self._just_allowed = self._ever_denied = False
        self._finished: list[WriteResult] = []
        self._mistakes: list[str] = []

    def may_write(self) -> bool:
        self.times_asked += 1
        self._just_allowed = allowed = self._allow(self)
        self._ever_denied |= not allowed
        # This runs as soon as the driver awaits anything.
        asyncio.get_running_loop().call_soon(setattr, self, "_just_allowed", False)
        return allowed

    def sending(self, write: Write) -> None:
        if self._ever_denied:
            self._mistakes.append("a write was sent after `may_write` said no; one no ends all sending in the call")
        elif not self._just_allowed:
            self._mistakes.append("ask `may_write` before every send, retries included, and await nothing in between")
        if any(result.write == write for result in self._finished):
            self._mistakes.append("a write was sent after `progress.finished` called its outcome final")
        self._just_allowed = False
        self.sent.append(write)
        self.caps_when_sent.append(self._fake.caps())

    def finished(self, result: WriteResult) -> None:
        if any(earlier.write == result.write for earlier in self._finished):
            self._mistakes.append("`progress.finished` was told twice of one write")
        self._finished.append(result)

    def check(self, results: list[WriteResult]) -> None:
        assert not self._mistakes, self._mistakes[0]
        assert [result.write for result in results] == list(self.writes), "return one result for each write, in order"
        for result in self._finished:
            assert result in results, f"`progress.finished` was told {result}, but the call returned another result"


class DriverHarness(Harness[FakeNode]):
    def __init__(self, fake: FakeNode, patience: float) -> None:
        super().__init__(fake, DriverSettings, patience)
        self.driver: Driver = self.new_driver()

    def node(self, timeout: float | None = None) -> Node:
        return Node(NODE_NAME, "model", "topology", cast(DriverSettings, self.settings(timeout)), (), {}, {}, False)

    def read(self, hint: str = "", *, cpus: bool = False, profiles: bool = False) -> NodeReading:
        """Read a node that is healthy."""
        reading = self.call(self.driver.read(self.node(), hint, cpus=cpus, profiles=profiles))
        assert reading.error is None, f"a healthy node could not be read: {reading.error}"
        return reading

    def lowerings(self) -> list[Write]:
        """Writes that lower the first three GPUs by 10, 20 and 30 W."""
        gpus, caps = self.read().gpus, self.fake.caps()
        assert len(caps) >= 3, "the fake node needs at least three GPUs"
        return [Write(Chip(NODE_NAME, False, at), gpus[at].id, caps[at] - 10 * (at + 1)) for at in range(3)]

    def start_write(
        self,
        writes: Sequence[Write],
        allow: Callable[[WriteCall], bool] = lambda _: True,
        *,
        cut: bool = False,
        timeout: float | None = None,
    ) -> WriteCall:
        call = WriteCall(writes, allow, self.fake)
        writing = self.driver.write(self.node(timeout), writes, call.may_write, cut=cut, progress=call)
        call.task = self.loop.create_task(writing)
        return call

    def start_hung_write(self, writes: Sequence[Write]) -> WriteCall:
        self.fake.hang_writes_to_first_gpu()
        call = self.start_write(writes)
        self.wait_until(lambda: call.sent, "`progress.sending` was not called; call it just before each send")
        self.idle(0.1)  # For the write to reach the device.
        return call

    def results(self, call: WriteCall) -> list[WriteResult]:
        call.check(results := self.finish(call.task))
        for result in results:
            if result.outcome != "confirmed":
                self.check_explanation(result.detail, f"the `detail` of a write that is {result.outcome}")
        return results

    def write(self, writes: Sequence[Write]) -> list[WriteResult]:
        return self.results(self.start_write(writes))

    def check_explanation(self, text: str | None, what: str) -> None:
        assert text, f"{what} must say what went wrong"
        for name in filter(None, (NODE_NAME, self.settings().address_of(NODE_NAME))):
            assert name not in text, (
                f"{what} is {text!r}; leave out the node's name and address, so that the same fault on a "
                "thousand nodes is reported in one line"
            )
