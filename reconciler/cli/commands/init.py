"""`reconciler init`: create a config repository to start from."""

import os
import shlex
from pathlib import Path

import click

from reconciler.cli.output import emit
from reconciler.config.onboarding.init import HOOK, scaffold, start_repository


@click.command()
@click.argument("folder", metavar="[DIR]", type=click.Path(path_type=Path), default=".", help="Default: ./")
def command(folder: Path) -> int:
    """Create a config repository in DIR: simulated nodes, editor schemas, a pre-commit hook and pipelines.

    Overwrites nothing. Runs `git init` unless DIR is in a repository already.
    """
    created = scaffold(folder)
    top_level = sorted({"".join(name.partition("/")[:2]) for name in created})
    shown = shlex.quote(str(folder))
    emit(
        f"Created {shown}: {', '.join(top_level)}\n{_set_up_git(folder)}\n\n"
        f"Its nodes are simulated. Next:\n  reconciler plan {shown}\n  reconciler apply {shown}\n"
    )
    return 0


def _set_up_git(folder: Path) -> str:
    real = folder.resolve()
    if os.path.lexists(real / ".git"):
        return f"To validate each commit, copy {HOOK} to .git/hooks/."
    if any(os.path.lexists(parent / ".git") for parent in real.parents):
        return (
            "It is inside a git repository. To use the pipelines and the hook, move .ci, .github, .gitlab-ci.yml and "
            ".githooks to the top, and set CONFIG in them to this folder."
        )
    if start_repository(folder):
        return "Started a git repository there, on the branch main."
    return "It is not a git repository yet, because git could not be run."
