"""The manual tells the truth: its commands run and print what it shows, it lacks no option, and its links lead on.

In the README and the tutorial, a `console` block is commands after `$ `, each with all that it prints; `...` stands for
lines left out. An `sh` block is commands alone. A `yaml` block is the file that its first line names.
In a guide only the `console` blocks are run, since its other blocks need a real site.
"""

import difflib
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections import namedtuple
from doctest import ELLIPSIS, OutputChecker
from pathlib import Path
from urllib.parse import unquote

import click
import pytest

from reconciler.cli.main import reconciler
from tests.support.command import environment
from tests.support.needs import ROOT, program

Step = namedtuple("Step", "command shown")
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.M | re.S)
# The one would run this test again, and tests/test_install.py does the other without a network.
NOT_RUN = ("make test", "pip install")
BIN = Path(sys.executable).parent
# The guide to writing a driver installs a package, and has a test of its own.
GUIDES = [
    page
    for page in sorted(ROOT.glob("docs/guides/*.md"))
    if "```console" in page.read_text() and page.name != "write-a-driver.md"
]
REFERENCE = ROOT / "docs/reference/commands.md"


def steps(page):
    for language, block in FENCED.findall(page.read_text()):
        if language != "console" and page in GUIDES:
            continue
        if language == "console":
            for entry in re.split(r"^\$ ", block, flags=re.M)[1:]:
                yield Step(*entry.split("\n", 1))
        elif language == "sh":
            yield from (Step(line, None) for line in block.splitlines() if not line.startswith(NOT_RUN))
        else:
            assert language == "yaml" and block.startswith("# "), f"{page.name} has a block that is not checked"
            yield Step(f"printf %s {shlex.quote(block)} > {block.splitlines()[0].removeprefix('# ')}", "")


def play(commands, folder):
    """The output and exit code of each, from one shell in a copy of the parts of a clone that they use."""
    for part in ("site-config", "examples", "scripts"):
        shutil.copytree(ROOT / part, folder / part, ignore=shutil.ignore_patterns(".*"))
    shutil.copy(ROOT / "Makefile", folder)
    (folder / "gitconfig").write_text("[user]\nname = A reader\nemail = reader@example.com\n")
    user = {name: value for name, value in environment().items() if not name.startswith(("GIT", "MAKE"))} | {
        "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
        "GIT_CONFIG_GLOBAL": str(folder / "gitconfig"),
        "GIT_CONFIG_NOSYSTEM": "1",
        "TMPDIR": str(folder),
    }
    # The environment is there already, so make is told not to set it up.
    script = f'set -o pipefail; make() {{ command make --old-file=compiled BIN={shlex.quote(str(BIN))} "$@"; }}\n'
    script += "".join(f"{command}\nprintf '\\0%d\\0' $?\n" for command in commands)
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    parts = subprocess.run([program("bash"), "-c", script], cwd=folder, env=user, text=True, **pipes).stdout.split("\0")
    return list(zip(parts[:-1:2], map(int, parts[1::2]), strict=True))


def any_commit(text):
    return re.sub(r"\bRevision [0-9a-f]{10}\b", "Revision COMMIT", text)


@pytest.mark.parametrize("page", ["README.md", "docs/tutorial.md", *(f"docs/guides/{page.name}" for page in GUIDES)])
def test_the_commands_run_and_print_what_is_shown(page, tmp_path):
    program("git")
    program("make")
    told = list(steps(ROOT / page))
    assert sum(bool(step.shown) for step in told) >= (1 if ROOT / page in GUIDES else 2)
    for step, (printed, code) in zip(told, play([step.command for step in told], tmp_path), strict=True):
        assert code == 0, f"$ {step.command}\n{printed}"
        if step.shown is not None:
            shown, printed = any_commit(step.shown), any_commit(printed)
            difference = difflib.unified_diff(shown.splitlines(True), printed.splitlines(True), page, "printed")
            assert OutputChecker().check_output(shown, printed, ELLIPSIS), f"$ {step.command}\n{''.join(difference)}"


def commands(group=reconciler, prefix=""):
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        if isinstance(command, click.Group):
            yield from commands(command, f"{name} ")
        else:
            yield prefix + name, [one for one in command.params if isinstance(one, click.Option) and not one.hidden]


def flags(text):
    return set(re.findall(r"(?<![\w-])--?[a-z][a-z-]*", text))


def test_the_reference_gives_each_command_exactly_its_options():
    usages = re.findall(r"^    reconciler (.*(?:\n {8,}.*)*)", REFERENCE.read_text(), re.M)
    told = {re.match(r"[a-z]+(?: [a-z]+\b(?!\|))?", usage)[0]: flags(usage) for usage in usages}
    assert told == {name: {option.opts[0] for option in options} for name, options in commands()}


def test_the_reference_describes_every_option_and_no_other():
    described = flags(" ".join(re.findall(r"^\| (`-.*?) \|", REFERENCE.read_text(), re.M)))
    options = (option for _, found in commands() for option in found)
    assert described == {"--help", "-h", "--version", *(flag for option in options for flag in option.opts)}


def test_the_guides_and_runbooks_use_only_commands_and_options_that_exist():
    known = {name: {flag for option in options for flag in option.opts} for name, options in commands()}
    texts = (page.read_text() for folder in ("guides", "runbooks") for page in ROOT.glob(f"docs/{folder}/*.md"))
    code = (found for text in texts for found in re.findall(r"```sh\n[^`]*|`reconciler [^`]*", text))
    used = [line for block in code for line in re.findall(r"^[ `]*reconciler ([a-z][^|#\n]*)", block, re.M)]
    assert len(used) > 20
    for line in used:
        name = next((name for name in known if f"{line} ".startswith(f"{name} ")), None)
        assert name and {word for word in line.split() if word.startswith("--")} <= known[name], line


def test_the_reference_names_every_environment_variable():
    pattern = r'"(RECONCILER_\w+|SLURM_JOB_\w+)"|environ(?:\.get\(|\[)"(\w+)"'
    sources = (file.read_text() for file in (ROOT / "reconciler").rglob("*.py"))
    read = {"".join(found) for source in sources for found in re.findall(pattern, source)}
    assert "RECONCILER_STATE" in read
    assert read - set(re.findall(r"`(\w+)`", REFERENCE.read_text())) == set()


def pages():
    for folder, below, files in os.walk(ROOT):
        below[:] = [name for name in below if not name.startswith(".") and name not in ("build", "__pycache__")]
        yield from (Path(folder, name) for name in files if name.endswith(".md"))


def prose(page):
    return FENCED.sub("", page.read_text())


def links(page):
    targets = re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page)))
    for target in targets:
        if not re.match(r"[a-z]+:", target):
            path, _, anchor = unquote(target).partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_relative_link_leads_to_a_file_and_heading_of_this_repository():
    found = [(page, file, anchor) for page in pages() for file, anchor in links(page)]
    assert len(found) > 20
    broken = [
        f"{page.relative_to(ROOT)}: {os.path.relpath(file, ROOT)}#{anchor}"
        for page, file, anchor in found
        if not (file.is_relative_to(ROOT) and file.exists()) or (anchor and anchor not in anchors(file))
    ]
    assert not broken, "\n".join(broken)


def test_the_readme_leads_to_every_page():
    assert set(ROOT.glob("docs/**/*.md")) - {file for file, _ in links(ROOT / "README.md")} == set()


def test_nothing_says_to_install_by_bare_name():
    files = [*pages(), *(ROOT / "reconciler").rglob("*.py")]
    bare = re.compile(r"install\W+gpu-reconciler(?![^\n`]*@)")
    assert [file for file in files if bare.search(file.read_text())] == []
