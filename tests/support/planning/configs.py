"""Write small config folders, and load them."""

from datetime import UTC, datetime
from textwrap import dedent

import pytest

from reconciler.config.load import load_folder
from reconciler.model.diagnostics import Refusal

NOW = datetime(2026, 6, 1, tzinfo=UTC)


def doc(key, spec="", metadata=""):
    """A document from `Kind/name` and its spec's YAML."""
    kind, name = key.split("/")
    body = "".join(f"  {line}\n" for line in dedent(spec).strip("\n").splitlines())
    metadata = f"name: {name}, {metadata}" if metadata else f"name: {name}"
    return f"---\napiVersion: reconciler/v1\nkind: {kind}\nmetadata: {{{metadata}}}\nspec:\n{body}"


def group(spec, name="job", metadata=""):
    return doc(f"ResourceGroup/{name}", spec, metadata)


BASE = doc(
    "Topology/hall",
    """
    elements:
      - {name: feed, limit: 100kW}
      - {name: rack-a, parents: [feed], limit: 50kW}
    nodes:
      - {names: "n[1-4]", model: dgx-h100, parents: [rack-a], labels: {rack: a}, driver: sim}
      - {names: sliced, model: gh200, mig: {1g.24gb: 4}, driver: sim}
    """,
)


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def load(folder, text, base=BASE):
    return load_folder(write(folder, {"base.yaml": base, "case.yaml": text}), now=NOW)


def refused(call, *arguments, **options):
    with pytest.raises(Refusal) as caught:
        call(*arguments, **options)
    return list(caught.value.diagnostics)


def marked_lines(text):
    """The lines that end in `#!`, once for each `!`."""
    lines = enumerate(text.splitlines(), 1)
    return [number for number, line in lines if "#!" in line for _ in line.rpartition("#")[2]]
