"""Bad usage exits 1 and never 2, in the form asked for; and a terminal gets colour and a question, a pipe neither."""

import json
import os
import pty
import subprocess
from contextlib import suppress

import pytest

from reconciler.cli.main import COMMANDS
from tests.support.command import BASE, COMMAND, environment, write_config
from tests.support.forks.run import forking

SITE = BASE | {"Topology/hall": {"nodes": [{"names": "n1", "model": "box", "driver": "sim"}]}}
ESCAPE = "\x1b["


@pytest.fixture(scope="module")
def run():
    with forking() as at_once:
        yield lambda *arguments: at_once((arguments, {}))[0]


@pytest.fixture
def site(tmp_path):
    return write_config(tmp_path, SITE)


MISTAKES = {
    "a mistyped command": ("aply", "Did you mean 'apply'?"),
    "an unknown option": ("plan SITE --detailed-exitcode --bogus", "--bogus"),
    "an argument too many": ("status SITE more", "more"),
    "an argument too few": ("explain", "NAME"),
    "a time with no zone": ("plan SITE --at 2035-01-01T00:00:00", "no zone"),
    "a duration in words": ("apply SITE --yes --lock-timeout soon", "expected a duration"),
    "a limit that is no power": ("limit rack lots SITE --for 1h --reason why", "expected a number of watts"),
    "a limit with no end": ("limit rack 5kW SITE --reason why", "--for"),
    "a missing folder": ("validate SITE/none", "does not exist"),
    "no terminal to ask on": ("apply SITE", "--yes"),
}


@pytest.mark.parametrize(("line", "cause"), MISTAKES.values(), ids=MISTAKES)
def test_a_mistake_exits_1_names_its_cause_and_changes_nothing(run, site, line, cause):
    arguments = [word.replace("SITE", str(site)) for word in line.split()]
    text = run(*arguments)
    assert (text.code, text.out) == (1, "")
    assert cause in text.err
    assert "Traceback" not in text.err

    as_json = run(*arguments, "--output", "json")
    (diagnostic,) = json.loads(as_json.out)["diagnostics"]
    assert (as_json.code, as_json.err, diagnostic["severity"]) == (1, "", "error")
    assert cause in diagnostic["message"]
    assert [path.name for path in site.iterdir()] == ["site.yaml"]


@pytest.mark.parametrize("asked", ["--output=json", "-o json", "-ojson", "-o text --output json"])
def test_json_is_heard_however_it_is_spelled(run, asked):
    done = run("plan", "--bogus", *asked.split())
    assert (done.code, json.loads(done.out)["diagnostics"][0]["code"]) == (1, "usage")


@pytest.mark.parametrize("name", COMMANDS)
def test_no_command_exits_2_for_an_unknown_option(run, name):
    done = run(name, "--bogus")
    assert (done.code, done.out) == (1, "")
    assert f"Usage: reconciler {name}" in done.err


def test_no_command_at_all_lists_them_and_exits_1(run):
    bare, asked = run(), run("--help")
    assert (bare.code, asked.code) == (1, 0)
    assert bare.err == asked.out
    assert [name for name in COMMANDS if f"\n  {name} " not in asked.out] == []


def test_exit_2_is_for_changes_alone_and_a_pipe_is_plain(run, site):
    before = run("plan", site, "--detailed-exitcode")
    applied = run("apply", site, "--yes")
    assert (before.code, applied.code, run("plan", site, "--detailed-exitcode").code) == (2, 0, 0)
    assert ESCAPE not in before.out + applied.out
    assert before.err == applied.err == ""


def on_a_terminal(*arguments, typed="", **env):
    ours, theirs = pty.openpty()
    streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
    variables = environment({"TERM": "xterm", "NO_COLOR": ""} | env)
    with subprocess.Popen([*COMMAND, *map(str, arguments)], env=variables, **streams) as process:
        os.close(theirs)
        os.write(ours, typed.encode())
        screen = b""
        # Linux ends a terminal's output with an error, and not with an empty read.
        with suppress(OSError):
            while more := os.read(ours, 65536):
                screen += more
    os.close(ours)
    return process.returncode, screen.decode()


# What is typed, the environment, the exit code, and whether there is colour.
TERMINALS = {
    "yes": ("y\n", {}, 0, True),
    "no, with NO_COLOR": ("n\n", {"NO_COLOR": "1"}, 1, False),
    "the end of input, on a dumb terminal": ("\x04", {"TERM": "dumb"}, 1, False),
}


@pytest.mark.parametrize(("typed", "env", "expected", "coloured"), TERMINALS.values(), ids=TERMINALS)
def test_on_a_terminal_apply_shows_its_plan_and_asks(site, typed, env, expected, coloured):
    code, screen = on_a_terminal("apply", site, typed=typed, **env)
    assert (code, ESCAPE in screen) == (expected, coloured)
    assert screen.index("700 → 200 W") < screen.index("Apply this plan?")
    assert ("Applied:" in screen) == (site / ".reconciler").exists() == (expected == 0)
