"""Read the docstring under each field of a document's model, for schemas and error messages.

pydantic can collect these itself, but would then parse the models' source at every start.
"""

import ast
import inspect
from functools import cache
from itertools import pairwise

from pydantic import BaseModel


@cache
def descriptions(model: type[BaseModel]) -> dict[str, str]:
    """Keyed by the field's name in YAML."""
    found = {}
    for ancestor in reversed(model.__mro__[: model.__mro__.index(BaseModel)]):
        (definition,) = ast.parse(inspect.getsource(ancestor)).body
        assert isinstance(definition, ast.ClassDef)
        for statement, following in pairwise(definition.body):
            match statement, following:
                case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))) if (
                    name in model.model_fields
                ):
                    found[model.model_fields[name].alias or name] = inspect.cleandoc(text)
    return found
