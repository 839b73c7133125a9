"""Redfish BMCs and meters on loopback, for rehearsals and tests."""
