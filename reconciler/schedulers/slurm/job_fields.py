"""Turn the text in which Slurm describes a job into values, the same way for a hook's variables and for `squeue`."""

import re

is_job_id = re.compile(r"[0-9]{1,20}").fullmatch

_LONGEST_TEXT = 253
# As in `gres/gpu=8`, `gres:gpu:h100:4` or plain `gpu`, which means one.
_GPUS = re.compile(r"(?:gres[/:])?gpu(?::(?P<type>[^:=]*[^:=0-9][^:=]*))?(?:[:=](?P<count>[0-9]{1,9}))?")


def text_of(value: str) -> str:
    """Safe to show. Slurm prints `(null)` for a value that a job lacks."""
    return "" if value == "(null)" else "".join(c if c.isprintable() else "?" for c in value[:_LONGEST_TEXT])


def number_of(value: str) -> int | None:
    return int(value) if value.isascii() and value.isdigit() and len(value) < 12 else None


def gpus_in(resources: str) -> int:
    """The GPUs in a list of trackable resources. One with no type is the total of those that have one."""
    found = [gpus for item in resources.split(",") if (gpus := _GPUS.fullmatch(item))]
    return sum(int(gpus["count"] or 1) for gpus in [gpus for gpus in found if not gpus["type"]] or found)
