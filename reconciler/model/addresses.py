"""What makes an address acceptable, for the config's checks and the drivers alike."""

import re
from ipaddress import ip_address

# An SSH config may put the host and the user into a ProxyCommand or a Match exec, so neither may mean
# anything to a shell or look like an option.
SSH_USER = r"\w[\w.@-]*"
_IPV6 = r"[0-9A-Fa-f]*:[0-9A-Fa-f]*:[0-9A-Fa-f:.]+(?:%\w+)?"
SSH_ADDRESS = re.compile(
    rf"(?:(?P<user>{SSH_USER})@)?"
    rf"(?:(?P<bare>{_IPV6})|(?:(?P<name>\w[\w.-]*)|\[(?P<ipv6>{_IPV6})\])(?::(?P<port>\d{{1,5}}))?)",
    re.ASCII,
)


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return False
