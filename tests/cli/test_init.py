"""`reconciler init`, and the hook and pipelines that it writes, run for real."""

import json
import os
import shutil
import subprocess
import sysconfig

import jsonschema
import pytest
from ruamel.yaml import YAML

from tests.support.command import environment, run, run_json
from tests.support.needs import program

SHELL = {
    "PATH": sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"],
    "GIT_CONFIG_GLOBAL": os.devnull,
    **{f"GIT_{who}_{what}": "test" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")},
}


def bash(script, cwd, **variables):
    env = environment(SHELL | {name: str(value) for name, value in variables.items()})
    command = ["bash", "-eo", "pipefail", "-c", script]
    return subprocess.run(command, cwd=cwd, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True)


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def commit(site):
    assert bash("git add --all && git commit --no-verify --message Edit", site).returncode == 0


def listing(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def pipeline(site, name):
    return YAML(typ="safe").load(site / name)


def step(site, workflow, name):
    steps = pipeline(site, f".github/workflows/{workflow}.yml")["jobs"][workflow]["steps"]
    return next(step["run"] for step in steps if step.get("name") == name)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    program("git")
    folder = tmp_path_factory.mktemp("init") / "new" / "my site"
    assert run("init", folder, env=SHELL).returncode == 0
    commit(folder)
    return folder


@pytest.fixture
def site(original, tmp_path):
    return shutil.copytree(original, tmp_path / "site")


@pytest.fixture
def proposed(site):
    """With a second commit, which activates production."""
    edit(site / "groups/production.yaml", "active: false", "active: true")
    commit(site)
    return site


def test_the_new_site_applies_on_main_and_keeps_its_ledger_out_of_git(site):
    code, result = run_json("apply", site, "--yes")
    assert (code, result["diagnostics"], result["groups"]["training"]["status"]) == (0, [], "active")
    assert len(result["simulated"]) == len(result["caps"]) == 8
    assert bash("git status --short --branch", site).stdout == "## main\n"


def test_every_document_passes_the_schema_that_it_names(original):
    documents = list(original.rglob("*.yaml"))
    assert documents
    for file in documents:
        schema = file.parent / file.read_text().partition("\n")[0].partition("$schema=")[2]
        for document in YAML(typ="safe").load_all(file):
            jsonschema.Draft202012Validator(json.loads(schema.read_text())).validate(document)


@pytest.mark.parametrize(
    ("obstacle", "make", "named"),
    [
        ("site/README.md", lambda path: path.write_text("mine"), "README.md"),
        ("site/site.yaml", lambda path: path.symlink_to("nowhere"), "site.yaml"),
        ("site/groups", lambda path: path.write_text("mine"), "groups"),
        ("site", lambda path: path.write_text("mine"), "site"),
    ],
    ids=["a file", "a broken link", "a file where a folder goes", "a file for the folder itself"],
)
def test_what_is_in_the_way_is_named_and_nothing_is_written(obstacle, make, named, tmp_path):
    (tmp_path / obstacle).parent.mkdir(exist_ok=True)
    make(tmp_path / obstacle)
    before = listing(tmp_path)
    done = run("init", "site", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (1, "")
    assert named in done.stderr
    assert "Traceback" not in done.stderr
    assert listing(tmp_path) == before


def test_no_repository_is_started_inside_another(site):
    done = run("init", "inner", cwd=site)
    assert "set CONFIG" in done.stdout
    assert (site / "inner/site.yaml").exists()
    assert not (site / "inner/.git").exists()


def test_git_is_optional(tmp_path):
    done = run("init", cwd=tmp_path, env={"PATH": str(tmp_path)})
    assert done.returncode == 0
    assert "git could not be run" in done.stdout
    assert (tmp_path / "site.yaml").exists()


def test_the_hook_validates_what_is_staged(site):
    edit(site / "groups/training.yaml", "priority:", "priorty:")
    bash("git add --all", site)
    edit(site / "groups/training.yaml", "priorty: 20", "priority: 30")
    refused = bash("git commit --message Edit", site)
    assert refused.returncode == 1
    assert "groups/training.yaml" in refused.stderr
    assert bash("git commit --all --message Edit", site).returncode == 0


def test_actionlint_accepts_the_workflows(original):
    done = subprocess.run([program("actionlint")], cwd=original, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")


def test_no_script_has_text_pasted_in_and_a_pull_request_gets_no_secret(original):
    for name in ("plan", "apply", "drift"):
        job = pipeline(original, f".github/workflows/{name}.yml")["jobs"][name]
        assert not any("${{" in step.get("run", "") for step in job["steps"])
    plan = (original / ".github/workflows/plan.yml").read_text()
    for word in (
        "secrets.",
        "RECONCILER_BMC",
        "RECONCILER_STATE",
        "self-hosted",
        "environment:",
        "pull_request_target",
    ):
        assert word not in plan


@pytest.mark.parametrize("source", ["", "gpu-reconciler", "gpu-reconciler[postgres]==1.0"])
def test_the_pipelines_never_install_by_name(source, site):
    done = bash("sh .ci/install", site, RECONCILER_SOURCE=source, PIP_NO_INDEX=1)
    assert (done.returncode, (site / ".venv").exists()) == (1, False)
    assert "RECONCILER_SOURCE" in done.stderr


def test_a_pull_request_is_planned_without_credentials_or_state(site, tmp_path):
    edit(
        site / "topology.yaml",
        "driver: sim",
        'driver: {type: redfish, url: "https://127.0.0.1:1/{node}", credentials: bmc}',
    )
    commit(site)
    edit(site / "groups/production.yaml", "active: false", "active: true")
    commit(site)
    runner = {"CONFIG": ".", "LARGE": "", "RUNNER_TEMP": tmp_path, "GITHUB_STEP_SUMMARY": tmp_path / "summary"}
    done = bash(step(site, "plan", "Plan"), site, **runner)
    assert done.returncode == 0, done.stderr
    plan = (tmp_path / "plan.md").read_text()
    assert "| steal | `training` |" in plan
    assert plan == (tmp_path / "summary").read_text()
    assert bash("git status --short --ignored", site).stdout == ""

    edit(site / "groups/production.yaml", "serving", "servng")
    done = bash(step(site, "plan", "Plan"), site, **runner, GITHUB_ACTIONS="true")
    assert done.returncode == 1
    assert "::error file=groups/production.yaml" in done.stderr
    assert "servng" in (tmp_path / "plan.md").read_text()


@pytest.mark.parametrize(
    ("found", "request_line"),
    [("", "repos/o/r/issues/7/comments --method POST"), ("41", "repos/o/r/issues/comments/41 --method PATCH")],
    ids=["the first plan", "a later plan"],
)
def test_a_pull_request_gets_one_comment(found, request_line, original, tmp_path):
    (tmp_path / "plan.md").write_text("$(touch pasted)\n")
    gh = f'gh() {{ if [ "$3" = --paginate ]; then echo {found}; else echo "$*"; fi; }}\n'
    done = bash(
        gh + step(original, "plan", "Comment"), tmp_path, RUNNER_TEMP=tmp_path, GITHUB_REPOSITORY="o/r", NUMBER=7
    )
    assert done.stdout == f"api {request_line} --field body=@comment.md --silent\n"
    assert (tmp_path / "comment.md").read_text() == "<!-- reconciler plan -->\n$(touch pasted)\n"


def test_a_merge_request_is_planned(proposed):
    (script,) = pipeline(proposed, ".gitlab-ci.yml")["plan"]["script"]
    done = bash(script, proposed, CONFIG=".", CI_MERGE_REQUEST_DIFF_BASE_SHA="HEAD^")
    assert done.returncode == 0, done.stderr
    assert "| steal | `training` |" in (proposed / "plan.md").read_text()


def github(site):
    return step(site, "apply", "Apply"), step(site, "drift", "Check for drift"), {"LARGE": "yes"}


def gitlab(site):
    jobs = pipeline(site, ".gitlab-ci.yml")
    return *jobs["apply"]["script"], *jobs["drift"]["script"], {"ALLOW_LARGE_CHANGE": "yes"}


@pytest.mark.parametrize("scripts", [github, gitlab])
def test_a_large_change_is_drift_until_it_is_allowed_and_applied(scripts, site, tmp_path):
    apply, drift, allowed = scripts(site)
    runner = {"CONFIG": ".", "GITHUB_STEP_SUMMARY": tmp_path / "summary", "LARGE": "", "ALLOW_LARGE_CHANGE": "no"}
    assert "RECONCILER_STATE" in bash(apply, site, **runner).stderr
    runner["RECONCILER_STATE"] = tmp_path / "ledger"
    edit(site / "site.yaml", "spec:", "spec:\n  guard: {minGpus: 1}")
    assert bash(drift, site, **runner).returncode == 2
    assert bash(apply, site, **runner).returncode == 0

    (site / "groups/training.yaml").unlink()
    refused = bash(apply, site, **runner)
    assert (refused.returncode, "--allow-large-change" in refused.stderr) == (1, True)
    assert bash(apply, site, **runner | allowed).returncode == 0
    assert bash(drift, site, **runner).returncode == 0
