import json
import re
from functools import cache

import pytest
from jsonschema import Draft202012Validator
from ruamel.yaml import YAML

from reconciler.config import built_ins
from reconciler.config.schema import schemas
from reconciler.model.documents.envelope import KINDS
from tests.support.command import documents
from tests.support.needs import ROOT
from tests.support.planning.configs import BASE, doc, group

generated = cache(schemas)
SCENARIOS = sorted((ROOT / "tests/scenarios").glob("[!_]*.yaml"))


def validator(name="reconciler"):
    return Draft202012Validator(json.loads(generated()[f"{name}.json"]))


def fields(schema):
    for holder in (schema, *schema["$defs"].values()):
        yield from holder.get("properties", {}).items()


def test_the_committed_schemas_are_current():
    committed = {path.name: path.read_text(encoding="utf-8") for path in (ROOT / "schema").glob("*.json")}
    assert committed == generated(), "run `make schema`, with no other package's driver installed"


def test_every_field_is_described_in_the_schema_and_the_docs():
    docs = (ROOT / "docs/reference/configuration.md").read_text(encoding="utf-8")
    sections = {
        section.partition("\n")[0]: {word for quoted in section.split("`")[1::2] for word in re.split(r"\W+", quoted)}
        for section in docs.split("\n## ")[1:]
    }
    for kind in KINDS:
        found = list(fields(json.loads(generated()[f"{kind}.json"])))
        assert [key for key, field in found if not field.get("description")] == []
        assert {key for key, _ in found} - sections[kind] - sections["Every document"] == set(), kind
    assert all(f"`{name}`" in docs for name in (*built_ins.models(), *built_ins.bundles()))


def merged(old, patch):
    if not isinstance(patch, dict):
        return patch
    old = old if isinstance(old, dict) else {}
    return {
        key: value
        for key, value in (old | {k: merged(old.get(k), v) for k, v in patch.items()}).items()
        if value is not None
    }


@pytest.mark.parametrize("path", SCENARIOS, ids=lambda path: path.stem)
def test_an_editor_accepts_the_scenarios(path):
    yaml, any_kind = YAML(typ="safe", pure=True), validator()
    specs = yaml.load(path.with_name("_base.yaml"))
    for step in yaml.load(path):
        specs = merged(specs, step.get("set", {}))
        for item in documents({key: specs.get(key) for key in step.get("set", {}) if step.get("exit") != 1}):
            any_kind.validate(item)
            validator(item["kind"]).validate(item)


@pytest.mark.parametrize(
    ("text", "valid"),
    [
        (BASE, True),
        (doc("PolicyBundle/empty"), True),
        (group("members: [n1, 7, {node: n2, gpus: 0}]\nexternalId: 12345"), True),
        (group("members: n1\npriorty: 1"), False),
        (group("members: n1\npriority: -1"), False),
        (doc("Topology/t", "nodes: [{names: a, model: b, driver: redfish}]"), False),
        (doc("Grup/a"), False),
    ],
)
def test_short_forms_pass_and_mistakes_do_not(text, valid):
    Draft202012Validator.check_schema(validator().schema)
    assert validator().is_valid(YAML(typ="safe", pure=True).load(text)) is valid
