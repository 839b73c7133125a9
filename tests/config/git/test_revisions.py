import base64
import functools
import http.server
import os
import socket
import subprocess
import sys
import threading
from dataclasses import replace
from datetime import timedelta

import pytest

from reconciler.config.git import revisions
from reconciler.config.git.remote import Remote
from reconciler.config.load import load_folder
from tests.support.needs import program
from tests.support.planning.configs import BASE, group, refused, write


@pytest.fixture(autouse=True)
def _own_git_settings(monkeypatch):
    for name in [name for name in os.environ if name.startswith("GIT_") or name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")


def run(folder, *arguments):
    command = ["git", "-C", folder, "-c", "user.name=Operator", "-c", "user.email=ops@example.org", *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def commit(folder, priority=0, message="Change", *options):
    write(folder, {"site/job.yaml": group(f"members: n1\npriority: {priority}")})
    run(folder, "add", ".")
    run(folder, "commit", "--allow-empty", "-m", message, *options)
    return run(folder, "rev-parse", "HEAD")


@pytest.fixture
def repo(tmp_path):
    folder = write(tmp_path / "repo", {"site/base.yaml": BASE, "other.yaml": "not: ours"})
    run(folder, "init", "-b", "main")
    commit(folder, 1, "First")
    return folder


def test_a_revision_is_read_without_touching_the_work_tree(repo):
    commit(repo, 2)
    write(repo, {"site/job.yaml": "broken: ["})
    site = revisions.load_revision(repo / "site", "HEAD~1")
    assert site.groups["job"].spec.priority == 1
    assert (site.revision.commit, site.revision.subject) == (run(repo, "rev-parse", "HEAD~1"), "First")
    assert (site.revision.author, site.revision.dirty) == ("Operator", False)
    assert (repo / "site/job.yaml").read_text() == "broken: ["
    assert (revisions.repository_prefix(repo / "site"), revisions.repository_prefix(repo)) == ("site", "")


def test_links_and_ignored_files_behave_as_in_a_checkout(repo):
    write(repo, {"common/é x.yaml": group("members: n2", "b"), "one.txt": group("members: n3", "c")})
    write(repo, {"site/.reconcilerignore": "ci.yml", "site/ci.yml": "a: b", "site/.hidden/a.yaml": "a: b"})
    for link, target in {"common": "../common", "c.yaml": "../one.txt", "loop": "."}.items():
        (repo / "site" / link).symlink_to(target)
    commit(repo)
    site = revisions.load_revision(repo / "site", "main")
    assert list(site.groups) == ["b", "c", "job"]
    assert site.origins == load_folder(repo / "site").origins


@pytest.mark.parametrize("target", ["../../outside.yaml", "/outside.yaml", "x.yaml", "gone.yaml"])
def test_a_link_that_leads_nowhere_in_the_commit_is_an_error(repo, target):
    (repo / "site/x.yaml").symlink_to(target)
    errors = refused(revisions.load_revision, repo / "site", commit(repo))
    assert [(error.code, error.file) for error in errors] == [("unreadable", "x.yaml")]


@pytest.mark.parametrize("ref", ["nope", "--all", "", "HEAD^{tree}", "^HEAD", "HEAD~9", "HEAD..HEAD", "0" * 40, "a\0"])
def test_an_unknown_revision(repo, ref):
    assert [error.code for error in refused(revisions.load_revision, repo / "site", ref)] == ["unknown-revision"]


def test_a_folder_that_the_revision_lacks(repo, tmp_path):
    assert refused(revisions.load_revision, repo / "new", "HEAD")[0].code == "empty-config"
    assert "not in a git repository" in refused(revisions.load_revision, tmp_path, "HEAD")[0].message


@pytest.mark.parametrize(
    ("file", "dirty"),
    [
        ("site/job.yaml", True),
        ("site/new/x.yml", True),
        ("site/.reconcilerignore", True),
        ("site/notes.md", False),
        ("site/.reconciler/x.yaml", False),
        ("other.yaml", False),
    ],
)
def test_only_the_configs_own_files_make_it_dirty(repo, file, dirty):
    revision = revisions.revision_of(write(repo, {file: "# edited"}) / "site")
    assert (revision.commit, revision.dirty) == (run(repo, "rev-parse", "HEAD"), dirty)


def test_no_revision_outside_a_repository_or_before_a_commit(tmp_path):
    code = "import sys, pathlib; from reconciler.config.git.revisions import revision_of as r; "
    code += "print(r(pathlib.Path(sys.argv[1])), 'git' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code, tmp_path], text=True) == "None False\n"
    run(tmp_path, "init")
    assert revisions.revision_of(tmp_path) is None


def test_older_means_a_strict_ancestor_or_else_an_earlier_time(repo):
    first = revisions.revision_of(repo)
    commit(repo, 2)
    second = revisions.revision_of(repo)
    commit(repo, 3, "Rewritten", "--amend")
    rewritten = revisions.revision_of(repo)
    elsewhere = replace(first, commit="1" * 40, committed_at=first.committed_at + timedelta(hours=1))
    assert revisions.is_older(repo, first, second)
    assert not any(revisions.is_older(repo, *pair) for pair in [(second, first), (first, first), (rewritten, second)])
    assert revisions.is_older(repo, second, elsewhere)
    assert not revisions.is_older(
        repo, second, replace(elsewhere, committed_at=first.committed_at - timedelta(hours=1))
    )


def test_a_trailer_counts_only_within_the_span(repo):
    first = run(repo, "rev-parse", "HEAD")
    allowing = commit(repo, 2, "Shrink\n\nallow-large-change: Yes")
    last = commit(repo, 3, "Allow-Large-Change: true is only a subject\n\nAllow-Large-Change: false")
    spans = {(first, last): True, (allowing, last): False, (None, allowing): True, ("1" * 40, last): False}
    assert {span: revisions.trailer(repo, *span, "Allow-Large-Change") for span in spans} == spans


def test_a_remote_is_followed_through_a_force_push(repo, tmp_path):
    remote = Remote(str(repo), "main", tmp_path / "cache/mirror", "site")
    assert remote.load(remote.fetch(20)).groups["job"].spec.priority == 1
    head = commit(repo, 5, "Rewritten", "--amend")
    assert remote.fetch(20) == head
    assert remote.load(head).groups["job"].spec.priority == 5
    assert not revisions.trailer(remote.cache_dir, None, head, "X")
    assert "nope" in refused(replace(remote, branch="nope").fetch, 20)[0].message


@pytest.mark.parametrize(
    ("url", "branch"), [("--upload-pack=x", "main"), ("ext::x", "main"), ("r", "-b"), ("r", "a:b")]
)
def test_a_url_or_branch_is_never_an_option(tmp_path, url, branch):
    assert refused(Remote, url, branch, tmp_path)[0].code == "usage"


def test_a_silent_server_times_out_and_git_is_ended(repo, tmp_path):
    Remote(str(repo), "main", tmp_path / "mirror").fetch(20)
    with socket.create_server(("127.0.0.1", 0)) as server:
        remote = Remote(f"http://me:hunter2@127.0.0.1:{server.getsockname()[1]}/r", "main", tmp_path / "mirror")
        [error] = refused(remote.fetch, 1)
        server.settimeout(5)
        with server.accept()[0] as connection:
            connection.settimeout(5)
            assert connection.makefile("rb").read().startswith(b"GET")
    assert "no answer in 1s" in error.message
    assert "hunter2" not in error.message + repr(remote)


class Guarded(http.server.SimpleHTTPRequestHandler):
    def do_GET(self):
        if self.headers["Authorization"] == "Basic " + base64.b64encode(b"me:hunter2/@").decode():
            return super().do_GET()
        return self.send_error(401)


def test_a_password_reaches_the_server_and_nothing_else(repo, tmp_path):
    run(repo, "update-server-info")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Guarded, directory=repo)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        remote = Remote(f"http://me:hunter2%2F%40@127.0.0.1:{server.server_port}/.git", "main", tmp_path / "mirror")
        head = remote.fetch(20)
        errors = refused(replace(remote, url=remote.url.replace("%40", "")).fetch, 20)
        server.shutdown()
    assert head == run(repo, "rev-parse", "HEAD")
    assert "hunter2" not in str(errors)
    assert not [path for path in remote.cache_dir.rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()]


def test_only_a_listed_signer_is_taken(repo, tmp_path):
    commits = {"unsigned": run(repo, "rev-parse", "HEAD")}
    run(repo, "config", "gpg.format", "ssh")
    for name in ("known", "stranger"):
        subprocess.run([program("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / name], check=True)
        commits[name] = commit(repo, 1, name, f"-S{tmp_path / name}")
    signers = write(tmp_path, {"signers": "ops@example.org " + (tmp_path / "known.pub").read_text()}) / "signers"
    remote = Remote(str(repo), "main", tmp_path / "mirror")
    remote.fetch(20)
    for verify in (remote.verify, functools.partial(revisions.verify, repo / "site")):
        verify(commits["known"], signers)
        assert "not signed with" in refused(verify, commits["unsigned"], signers)[0].message
        assert "not signed by a key" in refused(verify, commits["stranger"], signers)[0].message
        assert "does not exist" in refused(verify, commits["known"], tmp_path / "gone")[0].message
