"""JSON Schemas of the documents, for editors. `python -m reconciler.config.schema DIR` writes them."""

import json
import sys
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue, models_json_schema
from pydantic_core.core_schema import ModelSchema

from reconciler.config.field_descriptions import descriptions
from reconciler.model.documents.envelope import KINDS

_DIALECT = "https://json-schema.org/draft/2020-12/schema"


class _Generator(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: object) -> bool:
        return False

    def model_schema(self, schema: ModelSchema) -> JsonSchemaValue:
        generated = super().model_schema(schema)
        model: type[BaseModel] = schema["cls"]
        for key, text in descriptions(model).items():
            generated["properties"][key]["description"] = text
        return generated


def schemas() -> dict[str, str]:
    """File name to text: one for each kind, and reconciler.json for a document of any kind."""
    found = {f"{kind}.json": _schema([kind]) for kind in KINDS} | {"reconciler.json": _schema(list(KINDS))}
    return {name: json.dumps(schema, indent=2, ensure_ascii=False) + "\n" for name, schema in found.items()}


def _schema(kinds: list[str]) -> dict[str, Any]:
    _, top = models_json_schema([(KINDS[kind], "validation") for kind in kinds], schema_generator=_Generator)
    definitions = top["$defs"]
    documents = {kind: _document(kind, definitions) for kind in kinds}
    if "Member" in definitions:
        definitions["Member"]["properties"]["gpus"]["anyOf"].insert(0, {"type": "integer", "minimum": 0})
    if len(kinds) == 1:
        return {"$schema": _DIALECT, **documents[kinds[0]], "$defs": definitions}
    return {
        "$schema": _DIALECT,
        "title": "A reconciler document",
        "type": ["object", "null"],
        "required": ["apiVersion", "kind", "metadata", "spec"],
        "properties": {"kind": {"description": "The kind of document.", "enum": kinds}},
        # Unlike oneOf, this has an editor complain only about the kind that was meant.
        "allOf": [
            {"if": {"properties": {"kind": {"const": kind}}, "required": ["kind"]}, "then": document}
            for kind, document in documents.items()
        ],
        "$defs": definitions,
    }


def _document(kind: str, definitions: dict[str, Any]) -> dict[str, Any]:
    document = definitions.pop(KINDS[kind].__name__)
    fields, spec = document["properties"], definitions[f"{kind}Spec"]
    fields["kind"]["description"] = "The kind of document."
    allowed = fields["spec"] if spec.get("required") else {"anyOf": [fields["spec"], {"type": "null"}]}
    fields["spec"] = {**allowed, "description": spec["description"]}
    return {**document, "type": ["object", "null"], "title": kind, "description": spec["description"]}


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("usage: python -m reconciler.config.schema DIR")
    Path(sys.argv[1]).mkdir(parents=True, exist_ok=True)
    for file, text in schemas().items():
        Path(sys.argv[1], file).write_text(text, encoding="utf-8")
