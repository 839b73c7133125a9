"""The arguments that several commands share, and what they open."""

import os
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from reconciler.model import units
from reconciler.model.diagnostics import refusal
from reconciler.model.site import Revision, Site

if TYPE_CHECKING:
    from reconciler.state.protocol import Store


class ParsedValue(click.ParamType[Any]):
    """A value as the documents would have it."""

    def __init__(self, name: str, parse: Callable[[object], object]) -> None:
        self.name, self._parse = name, parse

    def convert(self, value: object, param: click.Parameter | None, ctx: click.Context | None) -> object:
        try:
            return self._parse(value)
        except ValueError as problem:
            self.fail(f"{value!r}: {problem}", param, ctx)


TIME = ParsedValue("time", units.parse_time)
DURATION = ParsedValue("duration", units.parse_duration)
WATTS = ParsedValue("watts", units.parse_watts)

path = click.argument("path", type=click.Path(path_type=Path), default=".")
state = click.option(
    "--state",
    envvar="RECONCILER_STATE",
    metavar="DIR|URL",
    help="Where the ledger is: a folder or a postgresql:// URL. Default: $RECONCILER_STATE, else PATH/.reconciler.",
)
at = click.option("--at", type=TIME, help="Take this as the present time.")
ref = click.option("--ref", metavar="REV", help="Read the config from this git revision, not the work tree.")
offline = click.option("--offline", is_flag=True, help="Contact no device, and take the ledger's word.")
rebalance = click.option("--rebalance", is_flag=True, help="Share the power afresh, as if nothing were granted.")
allow_large_change = click.option("--allow-large-change", is_flag=True, help="Pass the guard on large edits.")
allow_older = click.option("--allow-older", is_flag=True, help="Accept a revision older than the last one applied.")
yes = click.option("--yes", "-y", is_flag=True, help="Do not ask. Needed where there is no terminal.")


def output(*more: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    choices = click.Choice(["text", "json", "markdown", *more])
    return click.option("--output", "-o", type=choices, default="text", help="The form of the result.")


def lock_timeout(
    default: str = "0s", waits: str = "Wait this long for the lock."
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    return click.option("--lock-timeout", type=DURATION, default=default, show_default=True, help=waits)


def load_site(folder: Path, revision: str | None = None, now: datetime | None = None, *, ask_git: bool = True) -> Site:
    from reconciler.cli.output import annotate_under
    from reconciler.config.git import revisions
    from reconciler.config.load import load_folder

    annotate_under(folder)
    if revision is not None:
        return revisions.load_revision(folder, revision, now=now)
    site = load_folder(folder, now=now)
    return replace(site, revision=found) if ask_git and (found := revisions.revision_of(folder)) else site


def older_than_applied(folder: Path, *, allowed: bool) -> Callable[[Revision, Revision], bool] | None:
    from reconciler.config.git import revisions

    return None if allowed else partial(revisions.is_older, folder)


@contextmanager
def opened(location: str | None, folder: Path, writing_to: Site | None = None) -> Iterator["Store"]:
    """The store. To write to real devices it must be named, so that a fresh checkout cannot start another."""
    from reconciler.state.open import open_store

    if not location and writing_to and writing_to.has_real_drivers:
        raise refusal(
            "state-needed", "this site has real drivers, so name its one ledger with --state or RECONCILER_STATE"
        )
    with closing(open_store(location or os.fspath(folder / ".reconciler"))) as store:
        yield store
