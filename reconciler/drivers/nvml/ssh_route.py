"""Work out from a driver's settings how a node is reached over SSH."""

import re
from typing import NamedTuple

from reconciler.drivers.nvml.problems import NvmlFailure
from reconciler.model.addresses import SSH_ADDRESS, SSH_USER
from reconciler.model.documents.drivers import NvmlDriver


class SshRoute(NamedTuple):
    """Nodes with equal routes share a connection. None leaves a value to the user's SSH settings."""

    host: str
    port: int | None
    user: str | None
    identity_file: str | None
    known_hosts: str | None


def route_to(name: str, spec: NvmlDriver) -> SshRoute | None:
    """None for this machine. A user or port written in `host` goes before the separate settings."""
    if spec.host is None:
        return None
    match = SSH_ADDRESS.fullmatch(spec.host.replace("{node}", name))
    if not match or not 1 <= int(match["port"] or 22) <= 65_535:
        raise NvmlFailure("the driver's `host` is not valid: expected a host name or address, as in [user@]host[:port]")
    if spec.user is not None and not re.fullmatch(SSH_USER, spec.user, re.ASCII):
        raise NvmlFailure("the driver's `user` is not valid: expected letters, digits and any of _ . @ -")
    return SshRoute(
        match["name"] or match["ipv6"] or match["bare"],
        int(match["port"]) if match["port"] else spec.port,
        match["user"] or spec.user,
        spec.identity_file,
        spec.known_hosts,
    )
