"""Open one SSH connection, with the host's key verified whatever the user's SSH config says."""

import asyncio
import os
import random
import socket
import threading
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import asyncssh

from reconciler.drivers.nvml.problems import NvmlFailure
from reconciler.drivers.nvml.ssh_route import SshRoute

_USER_KNOWN_HOSTS = ("~/.ssh/known_hosts", "~/.ssh/known_hosts2")
_GLOBAL_KNOWN_HOSTS = ("/etc/ssh/ssh_known_hosts",)
_RETRY_PAUSES = (0.1, 0.3, 1.0)
_COMMON_KINDS = ("ssh-ed25519", "ecdsa-sha2-nistp256", "rsa-sha2-512")
_parsing = threading.Lock()


async def log_in(route: SshRoute) -> asyncssh.SSHClientConnection:
    try:
        options, trusted = await asyncio.to_thread(_settings, route)
    except (OSError, ValueError) as error:
        raise NvmlFailure(f"the SSH settings cannot be used: {error}") from None
    listed: Any = ((), ())

    def keys_for(host: str, address: str, port: int | None) -> Any:
        nonlocal listed
        listed = trusted.match(host, address, port)
        return listed

    try:
        # A server or jump host with many logins in progress drops some at random (MaxStartups).
        for pause in _RETRY_PAUSES:
            with suppress(asyncssh.ConnectionLost, ConnectionResetError):
                return await asyncssh.connect(**options, known_hosts=keys_for)
            # So does one with no key of a listed kind. Let it show another, to be turned down for what it is.
            keys, authorities, *_ = listed
            if keys and not authorities:
                kinds = [kind.decode() for key in keys for kind in key.sig_algorithms]
                options["server_host_key_algs"] = [*kinds, *_COMMON_KINDS]
            await asyncio.sleep(pause * random.uniform(0.5, 1.5))
        return await asyncssh.connect(**options, known_hosts=keys_for)
    except (asyncssh.Error, OSError, ValueError) as error:
        raise NvmlFailure(_why(error, any(listed))) from None


def _settings(route: SshRoute) -> tuple[dict[str, Any], asyncssh.SSHKnownHosts]:
    where: dict[str, Any] = {"host": route.host, "port": route.port or (), "username": route.user or ()}
    config: Any = asyncssh.SSHClientConnectionOptions(**where, config=(), client_keys=None).config
    if route.identity_file:
        keys = [_named_file("identityFile", route.identity_file)]
    else:
        # Like OpenSSH, and unlike asyncssh, pass over files that the config names but that are not there.
        keys = _present(config.get("IdentityFile", ()))
    if route.known_hosts:
        files = [_named_file("knownHosts", route.known_hosts)]
    else:
        files = _present(config.get("UserKnownHostsFile", _USER_KNOWN_HOSTS))
        files += _present(config.get("GlobalKnownHostsFile", _GLOBAL_KNOWN_HOSTS))
    with _parsing:
        trusted = _known_hosts(tuple((file, file.stat().st_mtime_ns, file.stat().st_size) for file in files))
    return where | {
        "client_keys": [str(key) for key in keys],
        "ignore_encrypted": True,
        "password_auth": False,
        "kbdint_auth": False,
        "agent_forwarding": False,
        "x11_forwarding": False,
        "x509_trusted_certs": None,
        "request_pty": False,
        "keepalive_interval": 30,
    }, trusted


def _present(names: list[str]) -> list[Path]:
    paths = (Path(os.path.expanduser(name)) for name in names)  # noqa: PTH111 (pathlib raises for an unknown user)
    return [path for path in paths if os.access(path, os.R_OK)]


def _named_file(field: str, name: str) -> Path:
    if found := _present([name]):
        return found[0]
    raise NvmlFailure(f"the driver's `{field}`, {name}, is missing or cannot be read")


@lru_cache(maxsize=8)
def _known_hosts(versions: tuple[tuple[Path, int, int], ...]) -> asyncssh.SSHKnownHosts:
    """Parsed once for each version of the files, and not once for each of the hosts in them."""
    trusted = asyncssh.SSHKnownHosts()
    for file, _, _ in versions:
        for line in file.read_text(errors="replace").splitlines():
            with suppress(ValueError):
                trusted.load(line)
    return trusted


def _why(error: Exception, listed: bool) -> str:
    """asyncssh's own messages name the host, so the same fault on many nodes could not be reported in one line."""
    other_kind_of_key = isinstance(error, asyncssh.KeyExchangeFailed) and "host key" in error.reason
    if listed and (other_kind_of_key or isinstance(error, asyncssh.HostKeyNotVerifiable)):
        return "the SSH host key has changed or is revoked: find out why, and only then replace it in known_hosts"
    match error:
        case asyncssh.HostKeyNotVerifiable():
            return "the SSH host key is unknown: check it, and add it to known_hosts"
        case asyncssh.PermissionDenied():
            return "the SSH login failed: check the user, and that its key is authorised and unlocked or in the agent"
        case asyncssh.ChannelOpenError():
            return "SSH cannot connect: the jump host could not reach the node"
        case asyncssh.Error():
            return f"SSH cannot connect: {error.reason}"
        case socket.gaierror():
            return "SSH cannot connect: the host name does not resolve"
        case OSError():
            return f"SSH cannot connect: {os.strerror(error.errno).lower() if error.errno else 'no address answered'}"
    return f"the SSH key or settings cannot be used: {error}"
