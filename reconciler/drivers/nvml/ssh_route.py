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


def route_to(name: str, settings: NvmlSettings) -> SshRoute | None:
    """None for this machine."""
    if settings.host is None:
        return None
    try:
        host, port, user = settings.ssh_address(name)
    except InvalidSetting as invalid:
        raise NvmlFailure(f"the driver's `{invalid.key}` is not valid for this node: it {invalid}") from None
    if settings.user is not None and not re.fullmatch(SSH_USER, settings.user, re.ASCII):
        raise NvmlFailure("the driver's `user` is not valid: expected letters, digits and any of _ . @ -")
    return SshRoute(host, port, user, settings.identity_file, settings.known_hosts)
