"""How a node or a meter is reached."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from reconciler.model.documents.fields import Strict, Timeout

Credentials = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$")]


class Endpoint(Strict):
    """A Redfish service."""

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


class RedfishDriver(Endpoint):
    """Cap GPUs and CPUs through the node's BMC."""

    type: Literal["redfish"]
    """The kind of driver."""
    write_timeout: Timeout = 65
    """How long one write may take. A BMC may wait 60 s for its GPU."""


class NvmlDriver(Strict):
    """Cap GPUs through NVML, on this machine or over SSH."""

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


class SimDriver(Strict):
    """Simulated GPUs, which start at their maximum and keep their caps beside the state."""

    type: Literal["sim"]
    """The kind of driver."""


class NoDriver(Strict):
    """A node that is never contacted, and is counted at its maximum."""

    type: Literal["none"]
    """The kind of driver."""


def _long_form(value: Any) -> Any:
    return {"type": value} if isinstance(value, str) else value


DriverSpec = RedfishDriver | NvmlDriver | SimDriver | NoDriver
DriverField = Annotated[
    DriverSpec,
    Field(discriminator="type"),
    BeforeValidator(_long_form, json_schema_input_type=Literal["sim", "none", "nvml"] | DriverSpec),
]


class Meter(Endpoint):
    """A measurement of an element's draw, in watts."""

    pointer: Annotated[str, Field(pattern=r"^(/([^~]|~[01])*)?$")] = "/Reading"
    """The JSON pointer to the reading in the reply."""
