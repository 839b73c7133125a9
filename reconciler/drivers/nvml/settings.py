"""The settings of the `nvml` driver, and the checks of its SSH address."""

import re
from typing import Annotated, Literal

from pydantic import Field

from reconciler.model.documents.drivers import NODE_PLACEHOLDER, DriverSettings, InvalidSetting
from reconciler.model.documents.fields import Timeout
from reconciler.model.secrets import show_value

# An SSH config may put the host and the user into a ProxyCommand or a Match exec, so neither may mean
# anything to a shell or look like an option.
SSH_USER = r"\w[\w.@-]*"
_IPV6 = r"[0-9A-Fa-f]*:[0-9A-Fa-f]*:[0-9A-Fa-f:.]+(?:%\w+)?"
SSH_ADDRESS = re.compile(
    rf"(?:(?P<user>{SSH_USER})@)?"
    rf"(?:(?P<bare>{_IPV6})|(?:(?P<name>\w[\w.-]*)|\[(?P<ipv6>{_IPV6})\])(?::(?P<port>\d{{1,5}}))?)",
    re.ASCII,
)


class NvmlSettings(DriverSettings):
    """Cap GPUs through NVML, on this machine or over SSH."""

    implementation = "reconciler.drivers.nvml.driver:Nvml"
    can_cap_cpus = False

    type: Literal["nvml"]
    """The kind of driver."""
    host: str | None = None
    """The SSH host; `{node}` stands for the node's name. Default: this machine."""
    port: Annotated[int, Field(ge=1, le=65_535)] | None = None
    """The SSH port. Default: the SSH client's own settings."""
    user: str | None = None
    """The SSH user. Default: the SSH client's own settings."""
    identity_file: str | None = None
    """The private key's file. Default: the SSH agent and the usual keys."""
    known_hosts: str | None = None
    """The file of trusted host keys. Default: the SSH client's own."""
    sudo: bool = False
    """Run through `sudo -n`."""
    python: str = "python3"
    """The node's Python, which needs pynvml. Used only with `host`."""
    timeout: Timeout = 25
    """How long NVML may take to answer before it is killed."""

    @property
    def longest_write(self) -> float:
        return self.timeout

    def address_of(self, node: str) -> str:
        if self.host is None:
            return "this machine"
        host, port, _ = self.ssh_address(node)
        return f"ssh://{host.lower()}:{port or 22}"

    def ssh_address(self, node: str) -> tuple[str, int | None, str | None]:
        """The host, port and user. A user or port written in `host` goes before the separate settings."""
        match = SSH_ADDRESS.fullmatch((self.host or "").replace(NODE_PLACEHOLDER, node))
        if not match or not 0 < int(match["port"] or 22) < 65_536:
            allowed = f"a host name or address, as in [user@]host[:port], and no placeholder but {NODE_PLACEHOLDER}"
            raise InvalidSetting("host", f"is {show_value(self.host)}; expected {allowed}")
        port = int(match["port"]) if match["port"] else self.port
        return match["name"] or match["ipv6"] or match["bare"], port, match["user"] or self.user

    def persistence(self, node: str, hint: str) -> tuple[bool, str]:
        return True, "no GPU has persistence mode off; a reboot still clears the caps"
