"""Save a plan's outcome for `plan --out`, and check for `apply --plan` that a fresh plan reaches the same."""

from collections.abc import Iterator
from hashlib import blake2b
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, ValidationError

from reconciler.model.diagnostics import Diagnostic, error, refusal
from reconciler.model.names import fold
from reconciler.model.plan import Plan

_MOST_LISTED = 5


class SavedPlan(BaseModel):
    """It is only ever compared with a fresh plan, and never carried out, so editing it cannot break a budget."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    format: Literal[1] = 1
    adopt: bool
    rebalance: bool
    documents: dict[str, str]
    caps: dict[str, list[int | None]]
    groups: dict[str, tuple[str, dict[str, tuple[int, ...]]]]
    written: list[str]
    """The nodes that it has actions for."""
    ids: dict[str, tuple[str, ...]]
    """Which chip is which, on the nodes whose caps are not all alike."""


def outcome_of(plan: Plan, *, adopt: bool, rebalance: bool) -> SavedPlan:
    layout = plan.site.layout
    cpus = layout.by_node(plan.caps, cpus=True)
    gpus = layout.by_node(plan.caps)
    return SavedPlan.model_construct(
        adopt=adopt,
        rebalance=rebalance,
        documents={key: blake2b(text.encode(), digest_size=8).hexdigest() for key, text in plan.site.documents.items()},
        caps={node: caps + cpus.get(node, []) for node, caps in gpus.items()},
        groups={name: (group.status, group.gpus) for name, group in plan.groups.items()},
        written=sorted({action.node for action in plan.actions}),
        ids={node: found.ids for node, found in plan.ledger.hardware.items() if len(set(gpus[node])) > 1},
    )


def save(saved: SavedPlan, path: Path) -> None:
    try:
        path.write_text(saved.model_dump_json() + "\n")
    except OSError as problem:
        raise refusal("plan-file", f"cannot write the plan to {path}: {problem.strerror}") from None


def load(path: Path) -> SavedPlan:
    try:
        return SavedPlan.model_validate_json(path.read_bytes())
    except OSError as problem:
        raise refusal("plan-file", f"cannot read the plan {path}: {problem.strerror}") from None
    except ValidationError:
        raise refusal("plan-file", f"{path} is damaged, or is not a file written by `reconciler plan --out`") from None


def staleness(saved: SavedPlan, plan: Plan) -> Diagnostic | None:
    moved = list(_differences(saved, outcome_of(plan, adopt=saved.adopt, rebalance=saved.rebalance)))
    if not moved:
        return None
    more = f"; and {len(moved) - _MOST_LISTED} more" if len(moved) > _MOST_LISTED else ""
    return error("stale-plan", f"the plan is stale: {'; '.join(moved[:_MOST_LISTED])}{more}. Plan again")


def _differences(saved: SavedPlan, fresh: SavedPlan) -> Iterator[str]:
    if edited := sorted({key for key, _ in saved.documents.items() ^ fresh.documents.items()}):
        yield f"{', '.join(edited[:_MOST_LISTED])}{' and more' * (len(edited) > _MOST_LISTED)} changed in the config"
    by_caps: dict[tuple[str, str], list[str]] = {}
    for node in saved.caps.keys() & fresh.caps.keys():
        if saved.caps[node] != fresh.caps[node]:
            by_caps.setdefault((_caps(saved.caps[node]), _caps(fresh.caps[node])), []).append(node)
    yield from sorted(f"{fold(nodes)} would end at {now}, not {then}" for (then, now), nodes in by_caps.items())
    if renumbered := [node for node in saved.ids.keys() & fresh.ids.keys() if _renumbered(saved, fresh, node)]:
        yield f"the GPUs of {fold(renumbered)} have been renumbered, so others would get the caps planned"
    for name in sorted(saved.groups.keys() & fresh.groups.keys()):
        (then, held), (now, holds) = saved.groups[name], fresh.groups[name]
        if then != now:
            yield f"group {name} would be {now}, not {then}"
        elif held != holds:
            yield f"group {name} would hold other GPUs, on {fold(holds)}"
    if unplanned := {
        node for node in set(fresh.written) - set(saved.written) if saved.caps.get(node) == fresh.caps[node]
    }:
        yield f"the caps of {fold(unplanned)} have moved, and would be written though the plan left them alone"


def _renumbered(saved: SavedPlan, fresh: SavedPlan, node: str) -> bool:
    then, now = (dict(zip(plan.ids[node], plan.caps[node], strict=False)) for plan in (saved, fresh))
    return saved.caps[node] == fresh.caps[node] and any(then[chip] != now[chip] for chip in then.keys() & now.keys())


def _caps(caps: list[int | None]) -> str:
    words = ["unread" if cap is None else f"{cap} W" for cap in caps]
    return words[0] if len(set(words)) == 1 else "/".join(words)
