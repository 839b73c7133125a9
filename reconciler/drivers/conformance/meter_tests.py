"""The tests that every driver of meters must pass: one for each promise of `MeterDriver`."""

from collections.abc import Iterator

import pytest

from reconciler.drivers.conformance.fakes import FakeMeter
from reconciler.drivers.conformance.harness import SHORT_TIMEOUT, Harness
from reconciler.model.documents.drivers import MeterSettings
from reconciler.model.observed import MeterReading


class MeterConformance:
    """Subclass it as `TestSomething`, and define a fixture `fake_meter` that gives a `FakeMeter`."""

    patience: float = 30
    """Seconds after which a call that has not ended fails its test."""

    @pytest.fixture
    def harness(self, fake_meter: FakeMeter) -> Iterator[Harness[FakeMeter]]:
        with Harness(fake_meter, MeterSettings, self.patience) as harness:
            yield harness

    def test_each_read_gives_the_present_watts(self, harness: Harness[FakeMeter]) -> None:
        driver = harness.new_driver()
        for watts in (1200, 3400):
            harness.fake.set_watts(watts)
            reading = harness.call(driver.read_meter(harness.settings()))
            assert reading == MeterReading(watts), f"a meter at {watts} W gave {reading}; read it afresh, in watts"

    @pytest.mark.parametrize("fault", ["make_unreachable", "lose_reading", "hang"])
    def test_a_fault_gives_a_problem_and_no_watts(self, harness: Harness[FakeMeter], fault: str) -> None:
        driver = harness.new_driver()
        harness.fake.set_watts(1200)
        harness.call(driver.read_meter(harness.settings()))
        getattr(harness.fake, fault)()
        reading = harness.call(driver.read_meter(harness.settings(SHORT_TIMEOUT)))
        assert reading.watts is None, (
            f"gave {reading}; a zero or an old reading would pass for spare power, so give None"
        )
        assert reading.problem, "a reading without watts must say why in `problem`"
        harness.fake.heal()
        harness.fake.set_watts(3400)
        assert harness.call(driver.read_meter(harness.settings())).watts == 3400, "a meter that is back must be read"

    def test_a_read_can_be_cancelled_and_close_leaves_nothing_open(self, harness: Harness[FakeMeter]) -> None:
        driver = harness.new_driver()
        harness.fake.hang()
        read = harness.loop.create_task(driver.read_meter(harness.settings()))
        harness.idle(0.1)
        harness.cancel(read)
        harness.fake.heal()
        harness.call(driver.read_meter(harness.settings()))
        harness.check_closes(driver)
