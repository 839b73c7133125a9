"""The settings of the `redfish` driver and meter, and the checks of their URLs."""

import re
from typing import Annotated, Literal

from pydantic import Field

from reconciler.model.addresses import is_loopback
from reconciler.model.documents.drivers import (
    NODE_PLACEHOLDER,
    Credentials,
    DeviceSettings,
    DriverSettings,
    InvalidSetting,
    MeterSettings,
)
from reconciler.model.documents.fields import Timeout
from reconciler.model.secrets import show_value

_URL = re.compile(r"(https?)://([\w.-]+|\[[0-9a-f:.]+(?:%[\w.-]+)?\])(?::([0-9]{1,5}))?([/?#][^\s\\]*)?", re.I)
_FROM_ROOT = re.compile(r"(?:/redfish/v1|[?#]).*")


class Endpoint(DeviceSettings):
    """A Redfish service."""

    implementation = "reconciler.drivers.redfish.driver:Redfish"

    url: str
    """Where it answers. In a driver, `{node}` stands for the node's name."""
    credentials: Credentials | None = None
    """`bmc` names the variables RECONCILER_BMC_USERNAME and RECONCILER_BMC_PASSWORD."""
    ca_file: str | None = None
    """A PEM file, on the machine that runs the tool, of the authorities to trust."""
    fingerprint: Annotated[str, Field(pattern=r"^(?:(?:sha|SHA)256:)?(?:[0-9A-Fa-f]{2}:?){32}$")] | None = None
    """The SHA-256 of the one certificate to trust, in hex."""
    insecure: bool = False
    """Allow plain http beyond loopback, and a certificate that cannot be verified."""
    timeout: Timeout = 25
    """How long one read may take."""

    def address_of(self, node: str) -> str:
        if self.ca_file and self.fingerprint:
            message = "is given with caFile; expected one way to trust the certificate, not both"
            raise InvalidSetting("fingerprint", message)
        url = self.url.replace(NODE_PLACEHOLDER, node) if node else self.url
        try:
            return self.check_url(url)
        except ValueError as problem:
            resolved = f" (for {node}, {show_value(url)})" if url != self.url else ""
            raise InvalidSetting("url", f"is {show_value(self.url)}{resolved}; {problem}", "invalid-url") from None

    def check_url(self, url: str) -> str:
        """The service's address in one spelling. The ValueError for an unsafe or malformed URL does not quote it."""
        if "{" in url or "}" in url:
            raise ValueError("expected no placeholder" + f" but {NODE_PLACEHOLDER}" * isinstance(self, DriverSettings))
        match = _URL.fullmatch(url)
        if not match and "@" in url:
            raise ValueError(
                "expected no user or password in a URL; `credentials` names environment variables for them"
            )
        if not match or not 0 < int(match[3] or 1) < 65_536:
            raise ValueError("expected an http or https URL, such as https://bmc.example:443")
        secure, host = len(match[1]) == len("https"), match[2].lower()
        if not secure and not self.insecure and not is_loopback(host):
            raise ValueError("plain http works only for loopback; expected https, or `insecure: true`")
        # The driver starts at the service root, whatever the URL says after it, and takes every GPU that it finds.
        root = _FROM_ROOT.sub("", match[4] or "").rstrip("/").removesuffix("/redfish")
        return f"{host}:{int(match[3] or (443 if secure else 80))}{root}"


class RedfishSettings(Endpoint, DriverSettings):
    """Cap GPUs and CPUs through the node's BMC."""

    type: Literal["redfish"]
    """The kind of driver."""
    write_timeout: Timeout = 65
    """How long one write may take. A BMC may wait 60 s for its GPU."""

    @property
    def longest_write(self) -> float:
        return self.write_timeout

    def persistence(self, node: str, hint: str) -> tuple[bool, str]:
        from reconciler.drivers.redfish.http.address import service_address
        from reconciler.drivers.redfish.read.inventory import from_hint

        inventory = from_hint(hint, service_address(self, node))
        if inventory and all(chip.persistence for chip in inventory.gpus):
            return True, "the BMC offers persistent limits"
        return False, "the BMC offers no persistent limit, so a reboot may clear the caps until the next pass"


class RedfishMeterSettings(Endpoint, MeterSettings):
    """A measurement of an element's draw, in watts."""

    # It is left out of the stored config, which is therefore the same as before meters had a type.
    type: Literal["redfish"] = Field("redfish", exclude=True)
    """The kind of meter."""
    pointer: Annotated[str, Field(pattern=r"^(/([^~]|~[01])*)?$")] = "/Reading"
    """The JSON pointer to the reading in the reply."""
