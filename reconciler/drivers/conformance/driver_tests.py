"""The tests that every driver of nodes must pass: one for each promise of `Driver`."""

import warnings
from collections.abc import Iterator, Sequence

import pytest

from reconciler.drivers.conformance.fakes import FakeNode
from reconciler.drivers.conformance.harness import NODE_NAME, SHORT_TIMEOUT, DriverHarness
from reconciler.model.observed import Chip, Write, WriteResult

with_and_without_cut = pytest.mark.parametrize("cut", [False, True], ids=["ordinary", "cut"])


class DriverConformance:
    """Subclass it as `TestSomething`, and define a fixture `fake_node` that gives a `FakeNode`. It writes caps."""

    patience: float = 30
    """Seconds after which a call that has not ended fails its test."""

    @pytest.fixture
    def harness(self, fake_node: FakeNode) -> Iterator[DriverHarness]:
        warnings.warn("the conformance suite writes power caps; use only a fake or spare device", stacklevel=1)
        with DriverHarness(fake_node, self.patience) as harness:
            yield harness

    def test_read_gives_every_gpu_and_changes_nothing(self, harness: DriverHarness) -> None:
        before = harness.fake.caps()
        gpus = harness.read(cpus=True, profiles=True).gpus
        assert harness.fake.caps() == before, "`read` changed a cap; it must write nothing"
        caps = [gpu.cap for gpu in gpus]
        assert caps == before, f"read {caps} from a device at {before}; give every GPU's cap in watts, in index order"
        assert all(type(cap) is int for cap in caps), (
            "a cap is an int; round it up, so that no budget counts too little"
        )
        ids = {gpu.id for gpu in gpus} - {""}
        assert len(ids) == len(gpus), "each GPU needs an id of its own, since writes are addressed to it"
        for gpu in gpus:
            assert 0 not in (gpu.maximum, gpu.default, gpu.enforced), "a limit that is not known is None, never zero"

    def test_ids_last_from_one_command_to_the_next_whatever_the_hint(self, harness: DriverHarness) -> None:
        first = harness.read()
        for hint in (first.hint, "", first.hint[:-3], "a hint from another driver"):
            harness.driver = harness.new_driver()
            ids = [gpu.id for gpu in harness.read(hint).gpus]
            assert ids == [gpu.id for gpu in first.gpus], f"with the hint {hint!r} the ids changed; they must be stable"

    def test_reads_see_a_change_made_by_someone_else(self, harness: DriverHarness) -> None:
        write, reader = harness.lowerings()[1], harness.driver
        harness.driver = harness.new_driver()
        harness.write([write])
        one = harness.call(reader.read_one(harness.node(), write.id))
        whole = harness.call(reader.read(harness.node()))
        for method, reading in (("read_one", one), ("read", whole)):
            caps = [gpu.cap for gpu in reading.gpus if gpu.id == write.id]
            assert caps == [write.watts], (
                f"`{method}` gave {caps} for a GPU at {write.watts} W; ask the device each time"
            )

    def test_read_one_of_a_gpu_that_is_gone_is_no_error(self, harness: DriverHarness) -> None:
        reading = harness.call(harness.driver.read_one(harness.node(), "no-such-gpu"))
        assert reading.error is None, "`error` means that the node does not answer; just leave out a GPU that is gone"
        assert all(gpu.id != "no-such-gpu" for gpu in reading.gpus), "`read_one` gave a GPU that does not exist"

    @with_and_without_cut
    def test_writes_land_and_are_confirmed_in_order(self, harness: DriverHarness, cut: bool) -> None:
        writes, before = harness.lowerings()[::-1], harness.fake.caps()
        call = harness.start_write(writes, cut=cut)
        results = harness.results(call)
        _expect(results, "confirmed", "a write that the device took")
        _expect_caps(harness, before, writes, "each write must change its own GPU and no other")
        assert [result.cap for result in results] == [write.watts for write in writes], "`cap` is what was read back"
        assert set(call.sent) == set(writes), "call `progress.sending` just before each write goes out"

    def test_a_write_needs_no_progress_and_no_earlier_read(self, harness: DriverHarness) -> None:
        writes, driver = harness.lowerings(), harness.new_driver()
        assert harness.call(driver.write(harness.node(), [], lambda: True)) == [], "no writes give no results"
        _expect(
            harness.call(driver.write(harness.node(), writes, lambda: True)), "confirmed", "a command's first write"
        )

    def test_ordinary_writes_go_one_at_a_time(self, harness: DriverHarness) -> None:
        first, second, _ = harness.lowerings()
        harness.results(call := harness.start_write([first, second]))
        assert second in call.sent, "call `progress.sending` just before each write goes out"
        caps = call.caps_when_sent[call.sent.index(second)]
        assert caps[0] == first.watts, "unless `cut` is set, let a write land before the next, which may be withdrawn"
        assert caps[1] != second.watts, "`progress.sending` came after the write had landed; call it before"

    def test_a_write_goes_by_id_and_not_by_index(self, harness: DriverHarness) -> None:
        write, before = harness.lowerings()[1], harness.fake.caps()
        harness.write([write._replace(chip=Chip(NODE_NAME, False, 0))])
        _expect_caps(harness, before, [write], "find the GPU by `write.id`, because a reboot can renumber GPUs")

    def test_a_write_to_an_unknown_id_is_refused_and_the_rest_go_on(self, harness: DriverHarness) -> None:
        (first, second, _), before = harness.lowerings(), harness.fake.caps()
        results = harness.write([first._replace(id="no-such-gpu"), second])
        _expect_caps(harness, before, [second], "skip a write whose id is unknown, and send the others")
        _expect(results[:1], "refused", "a write to an unknown id")

    def test_reset_returns_to_the_default(self, harness: DriverHarness) -> None:
        writes, before = harness.lowerings(), harness.fake.caps()
        harness.write(writes)
        results = harness.write([write._replace(watts=None, reset=True) for write in writes[1:]])
        _expect_caps(harness, before, writes[:1], "`reset` must return the cap to the device's default")
        _expect(results, "confirmed", "a reset that the device took")

    def test_a_cpu_is_capped_or_its_write_refused(self, harness: DriverHarness) -> None:
        cpus, before = harness.read(cpus=True).cpus, harness.fake.caps()
        chip_id, watts = (cpus[0].id, (cpus[0].cap or 0) - 10) if cpus else ("no-such-cpu", before[0] - 10)
        results = harness.write([Write(Chip(NODE_NAME, True, 0), chip_id, watts)])
        _expect_caps(harness, before, [], "a write to a CPU must not reach a GPU")
        _expect(results, "confirmed" if cpus else "refused", f"a write to a CPU, on a node that shows {len(cpus)},")
        assert not cpus or harness.read(cpus=True).cpus[0].cap == watts, "the CPU does not show its confirmed cap"

    def test_workload_profiles_are_set_or_not_confirmed(self, harness: DriverHarness) -> None:
        gpu, before = harness.read(profiles=True).gpus[0], harness.fake.caps()
        one_profile = gpu.supported_profiles & -gpu.supported_profiles
        [result] = harness.write([Write(Chip(NODE_NAME, False, 0), gpu.id, profiles=one_profile or 1)])
        _expect_caps(harness, before, [], "a write without `watts` must leave the cap alone")
        if one_profile:
            _expect([result], "confirmed", "a write of a supported profile")
            assert harness.read(profiles=True).gpus[0].profiles == one_profile, "the GPU does not show its new profile"
        else:
            _expect([result], "refused", "a write of a profile that the GPU lacks")

    @with_and_without_cut
    def test_one_no_from_may_write_stops_the_whole_call(self, harness: DriverHarness, cut: bool) -> None:
        writes, before = harness.lowerings(), harness.fake.caps()
        results = harness.results(harness.start_write(writes, lambda call: call.times_asked > 1, cut=cut))
        _expect_caps(harness, before, [], "send nothing once `may_write` has said no, even if it says yes later")
        _expect(results, "refused", "a write that was never sent")

    @with_and_without_cut
    def test_may_write_is_asked_again_for_each_write(self, harness: DriverHarness, cut: bool) -> None:
        writes, before = harness.lowerings(), harness.fake.caps()
        results = harness.results(call := harness.start_write(writes, lambda call: not call.sent, cut=cut))
        _expect_caps(harness, before, call.sent, "ask `may_write`, and call `progress.sending`, before every send")
        _expect([result for result in results if result.write in call.sent], "confirmed", "a write sent before the no")
        _expect([result for result in results if result.write not in call.sent], "refused", "a write after the no")

    def test_a_write_that_the_device_refuses_is_refused(self, harness: DriverHarness) -> None:
        writes = harness.lowerings()
        harness.fake.refuse_writes()
        _expect(harness.write(writes), "refused", "a write that the device turned down")

    def test_a_write_is_confirmed_only_by_reading_it_back(self, harness: DriverHarness) -> None:
        writes = harness.lowerings()
        harness.fake.ignore_writes()
        _expect(harness.write(writes), "unconfirmed", "a write that was accepted but does not read back")

    def test_an_unreachable_node_gives_errors_until_it_is_back(self, harness: DriverHarness) -> None:
        writes = harness.lowerings()
        harness.fake.make_unreachable()
        whole = harness.call(harness.driver.read(harness.node()))
        one = harness.call(harness.driver.read_one(harness.node(), writes[0].id))
        for reading in (whole, one):
            harness.check_explanation(reading.error, "the `error` of an unreachable node")
        outcomes = [result.outcome for result in harness.write(writes)]
        assert "confirmed" not in outcomes, "a write to an unreachable node cannot have been read back"
        harness.fake.heal()
        _expect(harness.write(writes), "confirmed", "a write to a node that is back")

    def test_a_hung_read_ends_by_the_timeout(self, harness: DriverHarness) -> None:
        harness.fake.hang()
        reading = harness.call(harness.driver.read(harness.node(SHORT_TIMEOUT)))
        assert all(gpu.cap is None for gpu in reading.gpus), "a node that does not answer has no known caps"
        for why in [gpu.problem for gpu in reading.gpus] or [reading.error]:
            harness.check_explanation(why, "the `error` of a hung node, or the `problem` of a hung GPU,")

    def test_a_hung_write_ends_by_the_timeout_as_unconfirmed(self, harness: DriverHarness) -> None:
        writes = harness.lowerings()[:1]
        harness.fake.hang_writes_to_first_gpu()
        results = harness.results(call := harness.start_write(writes, timeout=SHORT_TIMEOUT))
        # On a busy machine the time may be up before anything is sent.
        _expect(results, "unconfirmed" if call.sent else "refused", "a write that timed out")

    def test_longest_write_covers_the_timeout(self, harness: DriverHarness) -> None:
        assert harness.node(timeout=300).driver.longest_write >= 300, (
            "the settings' `longest_write` must be the time that a write may take, so that the engine goes on "
            "counting an unanswered write for long enough"
        )

    def test_a_hung_write_holds_up_no_other_call(self, harness: DriverHarness) -> None:
        first, second, _ = harness.lowerings()
        hung = harness.start_hung_write([first])
        cut, read = (
            harness.start_write([second], cut=True),
            harness.loop.create_task(harness.driver.read(harness.node())),
        )
        harness.wait_until(
            lambda: cut.task.done() and read.done(), "a call is still behind a hung write; calls must not share a lock"
        )
        _expect(harness.results(cut), "confirmed", "a cut beside a hung write")
        assert harness.finish(read).error is None, "a read beside a hung write must work"
        harness.fake.heal()
        harness.results(hung)

    def test_a_cancelled_write_sends_no_more_and_leaves_the_driver_usable(self, harness: DriverHarness) -> None:
        writes = harness.lowerings()
        call = harness.start_hung_write(writes)
        harness.cancel(call.task)
        sent = len(call.sent)
        harness.fake.heal()
        harness.idle(0.1)
        _expect(harness.write(writes), "confirmed", "a write after a cancelled call")
        assert len(call.sent) == sent, "a cancelled call went on sending; cancel the tasks that it started"

    def test_close_leaves_nothing_open(self, harness: DriverHarness) -> None:
        writes = harness.lowerings()
        harness.cancel(harness.start_hung_write(writes[:1]).task)
        harness.fake.heal()
        harness.write(writes[1:])
        harness.check_closes(harness.driver)


_MEANING = {
    "confirmed": "it was read back at its new value",
    "refused": "it is certain never to land",
    "unconfirmed": "it may have landed, or may yet, so the engine counts the higher cap",
}


def _expect(results: Sequence[WriteResult], outcome: str, what: str) -> None:
    for result in results:
        assert result.outcome == outcome, f"{what} must be {outcome}, which means that {_MEANING[outcome]}: {result}"


def _expect_caps(harness: DriverHarness, before: Sequence[int], landed: Sequence[Write], advice: str) -> None:
    changed = {write.chip.number: write.watts for write in landed}
    expected, caps = [changed.get(index, cap) for index, cap in enumerate(before)], harness.fake.caps()
    assert caps == expected, f"the device's caps are {caps} and should be {expected}; {advice}"
