"""Simulated Redfish BMCs and meters on loopback, for `reconciler sim serve` and for tests."""
