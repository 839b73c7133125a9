"""The command's entry: find the subcommand, run it, and turn whatever happens into an exit code."""

import gc
import os
import sys
from importlib import import_module
from itertools import pairwise
from typing import TYPE_CHECKING

import click

from reconciler import __version__

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

# Each is the `command` of its own module, which is imported only to run it: `--help` must not wait for numpy.
COMMANDS = {
    "validate": "Check a config, and report every error.",
    "plan": "Show what apply would do. Changes nothing.",
    "apply": "Bring the hardware into step with the config.",
    "status": "Show what the devices report now.",
    "explain": "Say why a node, group or element has the power it has.",
    "watch": "Keep the hardware in step with a folder or a git branch.",
    "quota": "Show each tenant's guaranteed, used and borrowed GPUs.",
    "history": "List the passes that changed something.",
    "limit": "Hold an element under a limit for a while, without git.",
    "pause": "Block every raise, but no reduction.",
    "resume": "Allow raises again.",
    "init": "Create a small working config repository.",
    "discover": "Write DeviceModel and Topology YAML from real machines.",
    "doctor": "Check that every node can be reached and capped.",
    "reset": "Return nodes to their default caps.",
    "import": "Turn a DPS export or a spreadsheet into YAML.",
    "export": "Print the Kueue objects for the allocations.",
    "state": "Back a ledger up, or move it.",
    "simulate": "Replay a config over a span of time, as an HTML report.",
    "sim": "Serve a config's nodes as simulated Redfish BMCs.",
    "slurm": "The hooks that give each Slurm job a group.",
    "completion": "Print the script that completes this command in a shell.",
}
# These end before garbage could pile up.
_BRIEF = ("validate", "plan", "status", "explain", "quota")


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = import_module(
            f"reconciler.cli.commands.{cmd_name.replace('import', 'import_')}"
        ).command
        command.name = cmd_name
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in COMMANDS and not ctx.resilient_parsing:
            from difflib import get_close_matches

            close = get_close_matches(args[0].lower(), COMMANDS, n=1)
            ctx.fail(f"No such command {args[0]!r}." + (f" Did you mean {close[0]!r}?" if close else ""))
        return super().resolve_command(ctx, args)

    def shell_complete(self, ctx: click.Context, incomplete: str) -> "list[CompletionItem]":
        from click.shell_completion import CompletionItem

        found = [CompletionItem(name, help=text) for name, text in COMMANDS.items() if name.startswith(incomplete)]
        return found + click.Command.shell_complete(self, ctx, incomplete)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="reconciler", message="%(prog)s %(version)s")
def reconciler() -> None:
    """Keep a GPU cluster's power caps and GPU quotas equal to what a git repository says."""


def main() -> None:
    # Nothing here multiplies matrices, and starting the threads for that takes longer than a small plan.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Otherwise pydantic looks through every installed package for plugins.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    # A large site is a million objects that live to the end; the default would look them over again and again.
    gc.set_threshold(200_000, 20, 100)
    if sys.argv[1:2] and sys.argv[1] in _BRIEF:
        gc.disable()
    try:
        code = _run()
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        code = 1
    gc.freeze()
    sys.exit(code)


def _run() -> int:
    from reconciler.model.diagnostics import Refusal, refusal

    try:
        return int(reconciler.main(prog_name="reconciler", standalone_mode=False) or 0)
    except click.UsageError as problem:
        # click would exit 2, which --detailed-exitcode reserves for "there are changes".
        failure = refusal("usage", problem.format_message())
        if _output_asked() != "json":
            problem.show()
            return 1
    except click.Abort:
        failure = refusal("interrupted", "interrupted")
    except Refusal as refused:
        failure = refused
    except BrokenPipeError:
        raise
    except Exception as problem:
        from traceback import print_exc

        print_exc()
        failure = refusal("internal", f"this is a bug: {type(problem).__name__}: {problem}")
    from reconciler.cli.output import show_failure

    show_failure(failure, _output_asked())
    return 1


def _output_asked() -> str:
    """Read from the raw arguments, because a failure to parse them must come in that form too."""
    words = [part for word in sys.argv[1:] for part in (("-o", word[2:]) if word[:2] == "-o" else word.split("=", 1))]
    asked = [value for flag, value in pairwise(filter(None, words)) if flag in ("--output", "-o")]
    return asked[-1] if asked else "text"
