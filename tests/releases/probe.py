"""Look inside whichever release is first on PYTHONPATH: `python -P probe.py VERB ...` prints one JSON value.

It must run on every release, so it uses only what they all have.
"""

import ast
import getpass
import importlib
import inspect
import json
import socket
import sys
from collections.abc import Mapping
from contextlib import closing
from dataclasses import fields, is_dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal, get_args, get_origin

import click

import reconciler
from reconciler.cli import main

# The Python interface. Where no names are listed, it is every public name that the module defines.
PYTHON_INTERFACE = {
    "config.load": ["load_folder", "Cache"],
    "planner.plan": ["plan"],
    "drivers.protocol": [],
    "model.site": [],
    "model.ledger": [],
    "model.observed": [],
    "model.plan": [],
}


def run(*arguments):
    """The command itself, under a made-up user and host, since the state records them."""
    getpass.getuser, socket.gethostname = lambda: "ops", lambda: "head-node"
    sys.argv = ["reconciler", *arguments]
    main.main()


def source():
    return str(Path(reconciler.__file__).resolve().parents[1])


def state_fields(location):
    """By name, so that two fields which changed places in a stored tuple would show."""
    from reconciler.state.open import open_store

    with closing(open_store(location)) as store:
        fields = _plain(store.snapshot())
    # The first release's name for them. It is not stored.
    return {"beside" if name == "attachments" else name: value for name, value in fields.items()}


def fill(location):
    """Add what only real devices and meters leave in a ledger, and make the holds outlast these tests."""
    from reconciler.model.ledger import Excursion, Hardware
    from reconciler.state.open import open_store

    times = [datetime(2026, 1, 5, 12, minute, tzinfo=UTC) for minute in range(4)]
    with closing(open_store(location)) as store, store.lock("probe"):
        ledger = store.load()
        holds = {name: replace(hold, until=datetime(2118, 1, 1, tzinfo=UTC)) for name, hold in ledger.holds.items()}
        ranges = ((200, 700),) * 4 + ((100, 300),)
        hardware = {"n6": Hardware(("GPU-0", "GPU-1", "GPU-2", "GPU-3", "CPU-0"), ranges, 0, "/redfish/v1")}
        excursions = {"rack-b": Excursion(11_500, times[0], times[1], 12_100.5, times[2], 500)}
        store.commit(replace(ledger, holds=holds, hardware=hardware, excursions=excursions, lowered_at=times[3]))


def commands():
    return sorted(_usages(main.reconciler, "reconciler"))


def yaml_fields():
    from reconciler.config.schema import schemas

    kinds = {name.removesuffix(".json"): json.loads(text) for name, text in schemas().items()}
    del kinds["reconciler"]
    return sorted({found for kind, schema in kinds.items() for found in _schema_paths(schema, kind, schema["$defs"])})


def python_names():
    found = []
    for path, names in PYTHON_INTERFACE.items():
        module = importlib.import_module(f"reconciler.{path}")
        for name in names or _names_defined_in(module):
            found += _described(f"{path}.{name}", getattr(module, name))
    return sorted(found)


def python_results(config):
    """What a caller of those names gets, by case. A case that raises gives the exception's name."""
    from reconciler.config.load import Cache, load_folder
    from reconciler.model.ledger import Hold, Ledger
    from reconciler.model.observed import Chip, ChipReading, NodeReading, Observed
    from reconciler.planner.options import Options
    from reconciler.planner.plan import plan

    now, later = (datetime(year, 1, 1, tzinfo=UTC) for year in (2100, 2119))
    site = load_folder(Path(config), now=now, cache=Cache())
    first = plan(site, Ledger(), Observed(), now)
    ledger = replace(first.ledger, caps=replace(first.ledger.caps, confirmed=first.caps))
    held = replace(ledger, holds={"rack-a": Hold(6000, later, "cooling fault", "ops")})
    drifted, silent = (
        Observed({"n1": NodeReading(tuple(ChipReading(f"GPU-{n}", cap) for n in range(4)), (ChipReading("CPU", 200),))})
        for cap in (700, None)
    )
    cases = {
        "first plan": lambda: first,
        "second plan": lambda: plan(site, ledger, Observed(), now),
        "drift": lambda: plan(site, ledger, drifted, now),
        "a hold": lambda: plan(site, held, Observed(), now),
        "a hold that has ended": lambda: plan(site, held, Observed(), later),
        "GPUs that show no cap": lambda: plan(site, held, silent, now),
        "a failed write": lambda: plan(site, held, Observed(stuck={Chip("n1", False, 0): "refused"}), now),
        "Options.rebalance": lambda: plan(site, held, Observed(), now, Options(rebalance=True)),
        "Options.measured": lambda: plan(site, held, Observed(), now, Options(measured=True)),
    }
    return [f"{case}: {_outcome(planned)}" for case, planned in cases.items()]


def _outcome(planned):
    try:
        result = planned()
    except Exception as problem:
        return type(problem).__name__
    actions = sorted({f"{action.verb} {action.node}" for action in result.actions})
    return f"caps {result.caps.tolist()}, {actions}, {result.compliant=}, {result.has_changes=}, {result.fell_short=}"


def _names_defined_in(module):
    for statement in ast.parse(inspect.getsource(module)).body:
        names = [target.id for target in getattr(statement, "targets", ())]
        if isinstance(statement, ast.ClassDef | ast.FunctionDef):
            names = [statement.name]
        yield from (name for name in names if not name.startswith("_"))


def _described(name, value):
    """A line for each thing that a caller may rely on. The fields of a class are its arguments, in their order."""
    yield name
    if get_origin(value) is Literal:
        yield from (f"{name} may be {choice}" for choice in get_args(value))
    elif isinstance(value, str):
        yield f"{name} is {value}"
    elif inspect.isfunction(value) or inspect.ismethod(value):
        yield from _arguments(name, value)
    elif inspect.isclass(value):
        yield from _arguments(name, value)
        if issubclass(value, tuple):
            yield f"{name} is a tuple"
        for member in vars(value):
            if not member.startswith("_") and member not in inspect.signature(value).parameters:
                yield from _described(f"{name}.{member}", getattr(value, member))


def _arguments(name, function):
    arguments = inspect.signature(function).parameters.values()
    yield f"{name} requires ({', '.join(one.name for one in arguments if one.default is one.empty)})"
    for position, one in enumerate(arguments):
        yield f"{name} takes {one.name} " + ("by keyword" if one.kind is one.KEYWORD_ONLY else f"at {position}")
        if isinstance(one.default, str | int | tuple | None):
            yield f"{name} has {one.name}={one.default!r} by default"


def _plain(value):
    if is_dataclass(value):
        return {field.name: _plain(getattr(value, field.name)) for field in fields(value)}
    if hasattr(value, "_asdict"):
        return _plain(value._asdict())
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | frozenset):
        return [_plain(item) for item in value]
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, bytes):
        return value.hex()
    return value.tolist() if hasattr(value, "tolist") else value


def _usages(command, words):
    yield words
    arguments = [one for one in command.params if isinstance(one, click.Argument)]
    yield from (f"{words} <argument {number}>" for number in range(1, len(arguments) + 1))
    for option in (one for one in command.params if isinstance(one, click.Option)):
        for flag in (*option.opts, *option.secondary_opts):
            yield f"{words} {flag}"
        yield from (f"{words} {option.opts[0]} {choice}" for choice in getattr(option.type, "choices", ()))
        if option.envvar:
            yield f"{words} {option.opts[0]} ${option.envvar}"
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from _usages(command.get_command(context, name), f"{words} {name}")


def _schema_paths(schema, path, definitions):
    if not isinstance(schema, dict):
        return
    if "$ref" in schema:
        yield from _schema_paths(definitions[schema["$ref"].rpartition("/")[2]], path, definitions)
    for value in schema.get("enum", [schema["const"]] if "const" in schema else []):
        yield f"{path} = {value}"
    for name, field in schema.get("properties", {}).items():
        yield f"{path}.{name}"
        yield from _schema_paths(field, f"{path}.{name}", definitions)
    for value in (schema.get("additionalProperties"), *schema.get("patternProperties", {}).values()):
        yield from _schema_paths(value, f"{path}.*", definitions)
    # A list has the path of its items, since many fields take one item or a list of them.
    for inner in (schema.get("items"), *schema.get("anyOf", ()), *schema.get("oneOf", ()), *schema.get("allOf", ())):
        yield from _schema_paths(inner, path, definitions)


if __name__ == "__main__":
    verbs = {
        "run": run,
        "source": source,
        "fields": state_fields,
        "fill": fill,
        "commands": commands,
        "yaml-fields": yaml_fields,
        "python-names": python_names,
        "python-results": python_results,
    }
    print(json.dumps(verbs[sys.argv[1]](*sys.argv[2:])))
