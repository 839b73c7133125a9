"""pytest classes that check a driver or a meter against the promises in `reconciler.drivers.protocol`.

WARNING: the tests write power caps and do not put them back. Give them a fake or a spare device, never one in use.
"""

from reconciler.drivers.conformance.driver_tests import DriverConformance
from reconciler.drivers.conformance.fakes import FakeMeter, FakeNode
from reconciler.drivers.conformance.meter_tests import MeterConformance

__all__ = ["DriverConformance", "FakeMeter", "FakeNode", "MeterConformance"]
