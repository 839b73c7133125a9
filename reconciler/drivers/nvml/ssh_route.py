"""Work out from a driver's settings how a node is reached over SSH."""

import re
from typing import NamedTuple

from reconciler.drivers.nvml.problems import NvmlFailure
from reconciler.drivers.nvml.settings import SSH_USER, NvmlSettings
from reconciler.model.documents.drivers import InvalidSetting


class SshRoute(NamedTuple):
    """Nodes with equal routes share a connection. None leaves a value to the user's SSH settings."""

    host: str
    port: int | None
    user: str | None
    identity_file: str | None
    known_hosts: str | None


def route_to(name: str, spec: NvmlSettings) -> SshRoute | None:
    """None for this machine."""
    if spec.host is None:
        return None
    try:
        host, port, user = spec.ssh_address(name)
    except InvalidSetting as invalid:
        raise NvmlFailure(f"the driver's `{invalid.key}` {invalid}") from None
    if spec.user is not None and not re.fullmatch(SSH_USER, spec.user, re.ASCII):
        raise NvmlFailure("the driver's `user` is not valid: expected letters, digits and any of _ . @ -")
    return SshRoute(host, port, user, spec.identity_file, spec.known_hosts)
