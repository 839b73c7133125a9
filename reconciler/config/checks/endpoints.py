"""Check how nodes and meters are reached: safely, and each device by one node only."""

import re
from collections.abc import Iterator

from reconciler.config.checks.findings import Findings
from reconciler.config.checks.unchecked_config import UncheckedConfig
from reconciler.config.reading.line_numbers import FieldPath
from reconciler.config.reading.raw_document import RawDocument
from reconciler.config.wording import show_value
from reconciler.model.addresses import SSH_ADDRESS, is_loopback
from reconciler.model.documents.drivers import Endpoint, NvmlDriver, RedfishDriver
from reconciler.model.documents.envelope import TopologyDocument

_PLACEHOLDER = "{node}"
_URL = re.compile(r"(https?)://([\w.-]+|\[[0-9a-f:.]+(?:%[\w.-]+)?\])(?::([0-9]{1,5}))?([/?#][^\s\\]*)?", re.I)
_FROM_ROOT = re.compile(r"(?:/redfish/v1|[?#]).*")
_THIS_MACHINE = "this machine"


def check_endpoints(config: UncheckedConfig, found: Findings) -> None:
    owners: dict[str, str] = {}
    for entry, document in config.each(TopologyDocument):
        for index, element in enumerate(document.spec.elements):
            if element.meter:
                _addresses(entry, ("spec", "elements", index, "meter"), element.meter, ("",), found)
        real = None
        for index, alike in enumerate(document.spec.nodes):
            driver, path = alike.driver, ("spec", "nodes", index, "driver")
            if driver.type == "redfish":
                addresses = _addresses(entry, path, driver, alike.names, found)
            elif driver.type == "nvml":
                addresses = _hosts(entry, path, driver, alike.names, found)
            else:
                continue
            real = driver.type
            if not alike.offline and config.counts(entry) and not entry.flawed(*path[:-1]):
                for message in _shared(addresses, owners):
                    found.error(entry, path, "duplicate", message)
                    break
        if real and document.spec.policy_bundle is None:
            message = f"is required with the real driver {real}; expected a bundle's name, or none to idle unused GPUs"
            found.error(entry, ("spec", "policyBundle"), "missing-key", message)


def _shared(addresses: dict[str, str], owners: dict[str, str]) -> Iterator[str]:
    """Two nodes on one device would each undo the other's caps, and count its power twice."""
    for node, address in addresses.items():
        if (owner := owners.setdefault(address, node)) != node:
            yield (
                f"reaches {node} at {show_value(address)}, as it does {owner}; "
                f"expected an address for each node, such as one with {_PLACEHOLDER}"
            )


def _addresses(
    entry: RawDocument, path: FieldPath, endpoint: Endpoint, nodes: tuple[str, ...], found: Findings
) -> dict[str, str]:
    if endpoint.ca_file and endpoint.fingerprint:
        message = "is given with caFile; expected one way to trust the certificate, not both"
        found.error(entry, (*path, "fingerprint"), "invalid-value", message)
    addresses = {}
    for node in nodes:
        url = endpoint.url.replace(_PLACEHOLDER, node) if node else endpoint.url
        try:
            addresses[node] = _address(url, endpoint)
        except ValueError as problem:
            resolved = f" (for {node}, {show_value(url)})" if url != endpoint.url else ""
            found.error(entry, (*path, "url"), "invalid-url", f"is {show_value(endpoint.url)}{resolved}; {problem}")
            break
    return addresses


def _address(url: str, endpoint: Endpoint) -> str:
    """The same text for every way to write one service's URL."""
    if "{" in url or "}" in url:
        allowed = f"no placeholder but {_PLACEHOLDER}" if isinstance(endpoint, RedfishDriver) else "no placeholder"
        raise ValueError(f"expected {allowed}")
    match = _URL.fullmatch(url)
    if not match and "@" in url:
        raise ValueError("expected no user or password in a URL; `credentials` names environment variables for them")
    if not match or not 0 < int(match[3] or 1) < 65_536:
        raise ValueError("expected an http or https URL, such as https://bmc.example:443")
    secure, host = len(match[1]) == len("https"), match[2].lower()
    if not secure and not endpoint.insecure and not is_loopback(host):
        raise ValueError("plain http works only for loopback; expected https, or `insecure: true`")
    # The driver starts at the service root, whatever the URL says after it, and takes every GPU that it finds.
    root = _FROM_ROOT.sub("", match[4] or "").rstrip("/").removesuffix("/redfish")
    return f"{host}:{int(match[3] or (443 if secure else 80))}{root}"


def _hosts(
    entry: RawDocument, path: FieldPath, driver: NvmlDriver, nodes: tuple[str, ...], found: Findings
) -> dict[str, str]:
    if driver.host is None:
        return dict.fromkeys(nodes, _THIS_MACHINE)
    addresses = {}
    for node in nodes:
        match = SSH_ADDRESS.fullmatch(driver.host.replace(_PLACEHOLDER, node))
        if not match or not 0 < (port := int(match["port"] or driver.port or 22)) < 65_536:
            allowed = f"a host name or address, as in [user@]host[:port], and no placeholder but {_PLACEHOLDER}"
            found.error(entry, (*path, "host"), "invalid-value", f"is {show_value(driver.host)}; expected {allowed}")
            break
        addresses[node] = f"ssh://{(match['name'] or match['ipv6'] or match['bare']).lower()}:{port}"
    return addresses
