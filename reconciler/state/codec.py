"""Split a ledger into sections, and turn sections, history records and messages into bytes and back.

Sections follow the fields of Ledger and the columns of CapTable, so a new field needs nothing here. A NamedTuple is
stored by position, so its new fields go last. Decoding raises ValueError.
"""

import json
import zlib
from collections.abc import Mapping
from dataclasses import fields
from datetime import datetime
from functools import cache
from typing import Annotated, Any, get_type_hints

import numpy as np
from pydantic import Field, TypeAdapter, ValidationError

from reconciler.model.inbox import Message, MeterReadings
from reconciler.model.layout import UNKNOWN, Ints, Layout
from reconciler.model.ledger import CapTable, Ledger
from reconciler.model.reports.history import PassRecord

LAYOUT = "layout"
RECORD = "history"
MESSAGE = "message"
COLUMNS = {f"caps.{column}": column for column in CapTable.columns()}
FIELDS = [field.name for field in fields(Ledger) if field.name not in ("caps", "clocks", "meters")]
SECTIONS = [LAYOUT, *COLUMNS, *FIELDS]


def split(ledger: Ledger) -> dict[str, Any]:
    return {
        LAYOUT: ledger.caps.layout,
        **{section: getattr(ledger.caps, column) for section, column in COLUMNS.items()},
        **{name: getattr(ledger, name) for name in FIELDS},
    }


def join(sections: Mapping[str, Any]) -> Ledger:
    """A section that an older ledger lacks takes its default."""
    layout = sections.get(LAYOUT, Layout())
    if not len(set(layout.nodes)) == len(layout.nodes) == len(layout.gpus) == len(layout.cpus):
        raise ValueError("the layout does not give each node once, with its GPU and CPU counts")
    if any(not 0 <= count <= 65_536 for count in {*layout.gpus, *layout.cpus}):
        raise ValueError("the layout has an impossible GPU or CPU count")
    for name in COLUMNS.keys() & sections.keys():
        if len(sections[name]) != layout.size:
            raise ValueError(f"{name} has {len(sections[name])} values for {layout.size} GPUs and CPUs")
    columns = [sections[name] if name in sections else np.full(layout.size, UNKNOWN) for name in COLUMNS]
    return Ledger(CapTable(layout, *columns), **{name: sections[name] for name in FIELDS if name in sections})


def encode(name: str, value: Any) -> bytes:
    if name in COLUMNS:
        return zlib.compress(np.asarray(value, dtype="<i8").tobytes(), 1)
    try:
        return _adapter(name).dump_json(value, warnings=False, fallback=_plain)
    except ValueError:
        # A commit subject or an argument need not be UTF-8, and must not keep a pass from being recorded.
        plain = _adapter(name).dump_python(value, warnings=False)
        return json.dumps(plain, default=_plain, ensure_ascii=False).encode(errors="replace")


def decode(name: str, content: bytes) -> Any:
    try:
        if name in COLUMNS:
            return np.frombuffer(zlib.decompress(content), dtype="<i8")
        return _adapter(name).validate_json(content)
    except zlib.error as problem:
        raise ValueError(f"{name}: {problem}") from None
    except ValidationError as problem:
        first = problem.errors()[0]
        raise ValueError(f"{'.'.join(map(str, [name, *first['loc']]))}: {first['msg']}") from None


def frozen(column: Ints) -> Ints:
    copy = np.array(column, dtype=np.int64)
    copy.flags.writeable = False
    return copy


def _plain(value: Any) -> Any:
    return value.isoformat() if isinstance(value, datetime) else value.tolist()


@cache
def _adapter(name: str) -> TypeAdapter[Any]:
    if name == MESSAGE:
        return TypeAdapter(Annotated[Message | MeterReadings, Field(discriminator="kind")])
    return TypeAdapter({LAYOUT: Layout, RECORD: PassRecord, **get_type_hints(Ledger)}[name])
