"""`make demo` tells the truth, and touches nothing of the user's."""

import re
import subprocess
import sys

from tests.support.command import environment
from tests.support.needs import ROOT, program


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*.yaml")}


def test_the_plans_bear_out_the_story(tmp_path):
    program("git")
    before = snapshot(ROOT / "site-config")
    users = {"RECONCILER_STATE": str(tmp_path / "ledger"), "GIT_DIR": str(tmp_path / "git"), "TMPDIR": str(tmp_path)}
    done = subprocess.run(
        [sys.executable, ROOT / "scripts/demo.py"], env=environment(users), cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    chapters = re.split(r"^=+$", done.stdout, flags=re.M)[1:]
    first, steal, curtailment, giveback, last = (
        set(re.findall(r"^ +(apply|steal|release|giveback) +(\w+)", chapter, re.M)) for chapter in chapters
    )
    assert first == {("apply", group) for group in ("chat", "evals", "finetune", "notebooks", "pretrain")}
    assert steal == {("apply", "launch"), ("steal", "finetune"), ("steal", "pretrain")}
    assert curtailment == {("steal", "finetune"), ("steal", "pretrain")}
    assert giveback == {("release", "launch"), ("giveback", "finetune"), ("giveback", "pretrain")}
    assert last == set()
    assert snapshot(ROOT / "site-config") == before
    assert list(tmp_path.iterdir()) == []
