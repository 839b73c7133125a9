"""Say which of a job's nodes lack their caps, and why, whichever process ran the pass."""

from collections.abc import Collection, Iterable

from reconciler.model.diagnostics import Diagnostic, warning
from reconciler.model.names import expand, fold
from reconciler.state.job_state import JobState


def failed_nodes(
    state: JobState, nodes: set[str], booting: Collection[str], passes_before: int, own_errors: Iterable[Diagnostic]
) -> list[Diagnostic]:
    """`own_errors` are those of the hook's own pass, which the history lacks if it changed nothing."""
    failed, causes = state.nodes_without_their_caps(nodes), []
    for found in dict.fromkeys([*state.errors_since(passes_before), *own_errors]):
        if named := _nodes_named_by(found) & nodes - set(booting):
            failed |= named
            causes.append(found)
    if off := failed.intersection(booting):
        causes.append(warning("node-booting", f"{fold(off)}: not up yet; watch sets the caps once it answers"))
    if silent := failed - off:
        causes.append(warning("node-failed", f"{fold(silent)}: the job's caps are not confirmed; watch tries again"))
    return causes


def _nodes_named_by(found: Diagnostic) -> set[str]:
    """An error of devices begins with their names and a colon."""
    try:
        return set(expand([found.message.partition(": ")[0]]))
    except ValueError:
        return set()
