"""`reconciler export`: print the config's allocations as Kueue objects."""

import io
import json
import re
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import click
from ruamel.yaml import YAML
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

from reconciler.cli import options
from reconciler.cli.output import emit
from reconciler.config.checks.kueue import check_objects
from reconciler.model.diagnostics import Refusal
from reconciler.model.kueue import Manifest, objects_for

# kubectl reads YAML 1.1, in which a name such as `no` or `1_0` is not text.
_AMBIGUOUS = re.compile(r"[^a-z].*|y|n|yes|no|on|off", re.I)


@click.group()
def command() -> None:
    """Print the config as another system's objects."""


@command.command(epilog=options.example("export kueue site | kubectl diff -f -"))
@options.path
@options.ref
@options.at
@options.output("text", "yaml", "json")
@click.option("--state", hidden=True, expose_value=False)  # so that a script can pass it to every command
def kueue(path: Path, ref: str | None, at: datetime | None, output: str) -> int:
    """Print the Kueue objects that enforce the config's allocations, as YAML or a JSON List. Contacts no cluster."""
    now = at or datetime.now(UTC)
    site = options.load_site(path, ref, now)
    if problems := check_objects(site):
        raise Refusal(problems)
    manifests = objects_for(site, now)
    if output == "json":
        emit(json.dumps({"apiVersion": "v1", "kind": "List", "items": manifests}, indent=2) + "\n")
    else:
        emit(_yaml(manifests))
    return 0


def _yaml(manifests: list[Manifest]) -> str:
    text = io.StringIO()
    if manifests:
        YAML().dump_all(_quoted(manifests), text)
    return text.getvalue()


def _quoted(value: Any) -> Any:
    if isinstance(value, dict):
        return {_quoted(key): _quoted(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_quoted(item) for item in value]
    return DoubleQuotedScalarString(value) if isinstance(value, str) and _AMBIGUOUS.fullmatch(value) else value
