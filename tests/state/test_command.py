"""`reconciler state export` and `state import`, as typed."""

from reconciler.state.open import open_store
from tests.support.command import run, run_json
from tests.support.planning.ledgers import ledger, record


def failure(*arguments):
    code, printed = run_json("state", *arguments)
    return code, [diagnostic["code"] for diagnostic in printed["diagnostics"]]


def test_a_ledger_is_backed_up_and_moved(tmp_path):
    source, backup, target = open_store(f"{tmp_path}/.reconciler"), tmp_path / "backup.json", f"{tmp_path}/new"
    with source.lock("a running pass"):
        source.commit(ledger(), record())
        assert run("state", "export", tmp_path, "--out", backup).returncode == 0
    assert run("state", "import", backup, "--state", target).returncode == 0
    assert open_store(target).snapshot() == source.snapshot()
    assert run("state", "export", env={"RECONCILER_STATE": target}).stdout == backup.read_text()
    assert failure("import", backup, "--state", target) == (1, ["state-not-empty"])
    backup.write_text(backup.read_text(), encoding="utf-16")  # As PowerShell's `>` writes it.
    assert failure("import", backup, "--state", target, "--force") == (0, [])
    assert failure("export", tmp_path, "--out", tmp_path / "absent/backup.json") == (1, ["cannot-write"])


def test_a_wrong_path_changes_nothing(tmp_path):
    backup = tmp_path / "backup.json"
    backup.write_text("yesterday's")
    assert failure("export", tmp_path, "--out", backup) == (1, ["state-empty"])
    assert failure("import", tmp_path / "absent.json", tmp_path) == (1, ["bad-export"])
    assert [path.read_text() for path in tmp_path.iterdir()] == ["yesterday's"]
