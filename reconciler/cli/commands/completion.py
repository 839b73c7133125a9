"""`reconciler completion`: print a shell's tab-completion script."""

import click
from click.shell_completion import BashComplete, FishComplete, ShellComplete, ZshComplete

_SHELLS: dict[str, type[ShellComplete]] = {"bash": BashComplete, "zsh": ZshComplete, "fish": FishComplete}


@click.command()
@click.argument("shell", type=click.Choice(list(_SHELLS)))
@click.pass_context
def command(context: click.Context, shell: str) -> int:
    """Print the script that gives a shell tab completion of commands and options.

    \b
    bash, in ~/.bashrc:  eval "$(reconciler completion bash)"
    zsh, in ~/.zshrc:    eval "$(reconciler completion zsh)"
    fish, once:          reconciler completion fish > ~/.config/fish/completions/reconciler.fish
    """
    click.echo(_SHELLS[shell](context.find_root().command, {}, "reconciler", "_RECONCILER_COMPLETE").source())
    return 0
