"""`reconciler completion`."""

import os
import subprocess
import sysconfig

import pytest

from tests.support.command import environment, run
from tests.support.needs import program

# What bash does on Tab: call the function that `complete` registered, with the words so far.
PRESS_TAB = """
eval "$(reconciler completion bash)"
COMP_WORDS=(reconciler "$@")
COMP_CWORD=$#
function=$(complete -p reconciler | sed 's/.*-F \\([^ ]*\\).*/\\1/')
"$function" reconciler
printf '%s\\n' "${COMPREPLY[@]}"
"""


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("va", ["validate"]),
        ("plan --de", ["--detailed-exitcode"]),
        ("plan --output m", ["markdown"]),
        ("capacity rack --al", ["--also-under"]),
        ("export k", ["kueue"]),
    ],
)
def test_bash_completes(typed, offered):
    env = environment({"PATH": sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]})
    command = [program("bash"), "--norc", "-ec", PRESS_TAB, "bash", *typed.split()]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert (done.stdout.split(), done.stderr) == (offered, "")


@pytest.mark.parametrize(("shell", "registers"), [("zsh", "#compdef reconciler"), ("fish", "--command reconciler")])
def test_other_shells_get_their_own_script(shell, registers):
    done = run("completion", shell)
    assert done.returncode == 0
    assert registers in done.stdout
    assert f"_RECONCILER_COMPLETE={shell}_complete" in done.stdout


def test_an_unknown_shell_is_told_the_choices():
    done = run("completion", "csh")
    assert (done.returncode, done.stdout) == (1, "")
    assert "fish" in done.stderr
