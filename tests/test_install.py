"""Install as a user would, outside the checkout, and with no network."""

import ast
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
from importlib.metadata import distributions, packages_distributions
from pathlib import Path

import pytest

from tests.support.command import environment
from tests.support.needs import ROOT, program

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
EXTRAS = {
    "conformance": "reconciler/drivers/conformance/",
    "kueue": "reconciler/schedulers/kueue/",
    "postgres": "reconciler/state/postgres/",
}
OFFLINE = ["--no-deps", "--no-build-isolation", "--no-index", "--no-cache-dir"]


def call(*command, cwd):
    env = environment({"GIT_CONFIG_GLOBAL": os.devnull, "PYTHONPATH": ""})
    done = subprocess.run(command, cwd=cwd, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def files(folder):
    found = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return {path for path in found if "__pycache__" not in path.parts}


@pytest.fixture
def source(tmp_path):
    """The checkout as git would take it, with what is not yet committed, but less tests, docs and examples."""
    git, folder = program("git"), tmp_path / "source"
    shutil.copytree(ROOT / "reconciler", folder / "reconciler", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    call(git, "init", cwd=folder)
    call(git, "add", "--all", cwd=folder)
    call(git, "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-m", "Everything", cwd=folder)
    return folder


def wheel(source):
    call(*PIP, "wheel", *OFFLINE, "--wheel-dir", "dist", ".", cwd=source)
    return next(source.glob("dist/*.whl"))


def git_url(source):
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("requirement", [wheel, git_url])
def test_an_installed_copy_starts_and_applies_a_site(requirement, source, tmp_path):
    home = tmp_path / "venv"
    venv.create(home, symlinks=True)
    python, command = home / "bin/python", home / "bin/reconciler"
    packages = next(home.glob("lib/python*/site-packages"))
    # A folder named here lends its packages but not its own .pth files, and so not the editable checkout.
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib") + "\n")
    install = ["install", *OFFLINE, "--no-compile", "--ignore-installed", requirement(source)]
    call(python, *PIP[1:], *install, cwd=tmp_path)

    imported = call(python, "-c", "import reconciler; print(reconciler.__path__[0])", cwd=tmp_path)
    assert Path(imported.strip()).samefile(packages / "reconciler")
    assert files(packages / "reconciler") == files(source / "reconciler")
    shutil.rmtree(source)

    call(command, "init", "site", cwd=tmp_path)
    assert "Compliant" in call(command, "apply", "site", "--yes", cwd=tmp_path)
    assert (tmp_path / "site/.github/workflows/plan.yml").is_file()


def normal(requirement):
    return re.sub(r"[-_.]+", "-", re.match(r"[\w.-]+", requirement)[0]).lower()


def imports(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module.partition(".")[0]


def test_every_third_party_import_is_a_declared_dependency():
    extras = PROJECT["project"]["optional-dependencies"]
    providers = packages_distributions()
    undeclared = set()
    for file in (ROOT / "reconciler").rglob("*.py"):
        path = file.relative_to(ROOT).as_posix()
        optional = [need for extra, home in EXTRAS.items() if path.startswith(home) for need in extras[extra]]
        declared = set(map(normal, [*PROJECT["project"]["dependencies"], *optional]))
        for module in set(imports(file)) - sys.stdlib_module_names - {"reconciler"}:
            if not declared & set(map(normal, providers.get(module, []))):
                undeclared.add((path, module))
    assert undeclared == set()


def test_constraints_pin_all_that_the_project_needs_and_name_no_url():
    lines = [line for line in (ROOT / "constraints.txt").read_text().splitlines() if line and line[0] != "#"]
    assert [line for line in lines if not re.fullmatch(r"[\w.-]+==[\w.]+", line)] == []
    extras = PROJECT["project"]["optional-dependencies"].values()
    direct = [
        *PROJECT["build-system"]["requires"],
        *PROJECT["project"]["dependencies"],
        *(n for e in extras for n in e),
    ]
    installed = {normal(found.name): found.requires or [] for found in distributions()}
    needed, waiting = set(), set(map(normal, direct)) - {"gpu-reconciler"}
    while waiting:
        needed |= waiting
        waiting = {normal(need) for name in waiting for need in installed[name] if ";" not in need} - needed
    assert needed - set(map(normal, lines)) == set()
