"""What every document has around its spec, and the table of kinds."""

from typing import Any, Literal

from pydantic import ConfigDict, Field

from reconciler.model.documents.bundle import PolicyBundleSpec
from reconciler.model.documents.device import DeviceModelSpec
from reconciler.model.documents.fields import Labels, Name, StrictModel
from reconciler.model.documents.group import ResourceGroupSpec
from reconciler.model.documents.quota import AllocationSpec, GroupDiversitySpec
from reconciler.model.documents.settings import SiteSpec
from reconciler.model.documents.topology import LoadTargetSpec, TopologySpec

API_VERSION = "reconciler/v1"


class Metadata(StrictModel):
    """What identifies a document."""

    name: Name
    """Unique among the documents of its kind."""
    labels: Labels = Field(default_factory=dict)
    """On a group, these can partition a diversity rule."""
    annotations: Labels = Field(default_factory=dict)
    """Free notes."""
    renamed_from: Name | None = None
    """A group's former name, whose ledger entry it carries over."""


class KubernetesMetadata(Metadata):
    """What identifies a document. Whatever else Kubernetes puts here is ignored."""

    model_config = ConfigDict(extra="ignore")


class Envelope(StrictModel):
    api_version: Literal["reconciler/v1"]
    """The version of the document format."""
    metadata: Metadata
    """Its name, labels and annotations."""


class SiteDocument(Envelope):
    kind: Literal["Site"]
    spec: SiteSpec


class DeviceModelDocument(Envelope):
    kind: Literal["DeviceModel"]
    spec: DeviceModelSpec


class TopologyDocument(Envelope):
    kind: Literal["Topology"]
    spec: TopologySpec


class PolicyBundleDocument(Envelope):
    kind: Literal["PolicyBundle"]
    spec: PolicyBundleSpec


class ResourceGroupDocument(Envelope):
    kind: Literal["ResourceGroup"]
    spec: ResourceGroupSpec


class LoadTargetDocument(Envelope):
    kind: Literal["LoadTarget"]
    spec: LoadTargetSpec


class GroupDiversityDocument(Envelope):
    kind: Literal["GroupDiversity"]
    spec: GroupDiversitySpec


class AllocationDocument(StrictModel):
    api_version: Literal["reconciler/v1", "urcf.drexel.edu/v1alpha1"]
    """The version of the document format."""
    kind: Literal["Allocation"]
    metadata: KubernetesMetadata
    """Its name, labels and annotations."""
    spec: AllocationSpec
    status: Any = Field(default=None, exclude=True)
    """Ignored, so that a copy taken from a cluster loads."""


Document = (
    SiteDocument
    | DeviceModelDocument
    | TopologyDocument
    | PolicyBundleDocument
    | ResourceGroupDocument
    | LoadTargetDocument
    | AllocationDocument
    | GroupDiversityDocument
)

KINDS: dict[str, type[Document]] = {
    "Site": SiteDocument,
    "DeviceModel": DeviceModelDocument,
    "Topology": TopologyDocument,
    "PolicyBundle": PolicyBundleDocument,
    "ResourceGroup": ResourceGroupDocument,
    "LoadTarget": LoadTargetDocument,
    "Allocation": AllocationDocument,
    "GroupDiversity": GroupDiversityDocument,
}


def key_of(kind: str, name: str) -> str:
    return f"{kind}/{name}"


def normalised(document: Document) -> str:
    """The document as JSON, with defaults filled in and units and ranges resolved. It validates back to itself."""
    return document.model_dump_json(exclude_none=True)
