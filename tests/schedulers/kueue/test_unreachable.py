"""A cluster that cannot be reached is a diagnostic, and no other cluster is tried."""

import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from reconciler.model.kueue import objects_for
from reconciler.model.plan import Change
from reconciler.schedulers.kueue import api_client
from reconciler.schedulers.kueue.apply_writes import apply_cluster_plan
from reconciler.schedulers.kueue.difference import key_of
from reconciler.schedulers.kueue.kubeconfig import connection_for
from reconciler.schedulers.kueue.plan_writes import ClusterPlan, ObjectWrite, plan_cluster
from tests.support import needs
from tests.support.planning.labs import NOW, labs
from tests.support.services.kube import write_kubeconfig


@pytest.fixture
def silent():
    """A server that takes connections and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        yield listener


def url(listener):
    return f"http://127.0.0.1:{listener.getsockname()[1]}"


def complaint(result):
    [diagnostic] = result.diagnostics
    assert diagnostic.severity == "error" and "hunter2" not in diagnostic.message
    return f"{diagnostic.code}: {diagnostic.message}"


def test_a_server_that_is_down_is_reported_once(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        site = labs(context="test", kubeconfig=write_kubeconfig(tmp_path / "config", url(closed)))
        writes = [
            ObjectWrite(key_of(wanted), Change("", "", "create", []), wanted) for wanted in objects_for(site, NOW)
        ]
        found, outcome = plan_cluster(site, NOW), apply_cluster_plan(site, ClusterPlan(writes), lambda: True)
    assert (found.changes, outcome.done) == ([], [])
    assert all("kueue-unreachable" in text and "refused" in text for text in map(complaint, (found, outcome)))


def test_a_hung_server_is_given_up_on(tmp_path, silent, monkeypatch):
    monkeypatch.setattr(api_client, "TIMEOUT_SECONDS", 0.1)
    site = labs(context="test", kubeconfig=write_kubeconfig(tmp_path / "config", url(silent)))
    assert "no answer in 0.1s" in complaint(plan_cluster(site, NOW))


@pytest.mark.parametrize(("status", "body"), [(200, b"<html>"), (200, b"[]"), (200, b'{"items":[{}]}'), (502, b"[]")])
def test_something_else_at_the_address_is_reported(tmp_path, status, body):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        site = labs(context="test", kubeconfig=write_kubeconfig(tmp_path / "config", url(server.socket)))
        found = plan_cluster(site, NOW)
        server.shutdown()
    assert complaint(found).startswith("kueue-unreachable")


def test_the_current_context_is_never_a_fallback(tmp_path, silent, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", write_kubeconfig(tmp_path / "ambient", url(silent)))
    assert plan_cluster(labs(), NOW) == ClusterPlan()
    assert "no context other" in complaint(plan_cluster(labs(context="other"), NOW))
    assert "no context test" in complaint(plan_cluster(labs(context="test", kubeconfig=str(tmp_path / "absent")), NOW))
    with pytest.raises(BlockingIOError):
        silent.accept()


def plugin(*command):
    return {"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": command[0], "args": command[1:]}}


USERS = {
    "token that is no header": ({"token": "hunter2\nx"}, "token is malformed"),
    "token of the wrong type": ({"token": ["hunter2"]}, "is not a kubeconfig"),
    "missing certificate": ({"client-certificate": "absent", "client-key": "absent"}, "No such file"),
    "missing plugin": (plugin("./absent"), "cannot be run"),
    "failing plugin": (plugin("false"), "exited with status 1"),
    "chatty plugin": (plugin("echo", "hunter2"), "printed no credential"),
}


@pytest.mark.parametrize(("user", "message"), USERS.values(), ids=USERS)
def test_unusable_credentials_are_named_but_not_shown(tmp_path, silent, monkeypatch, user, message):
    monkeypatch.setenv(
        "KUBECONFIG", f"{tmp_path}/absent:{write_kubeconfig(tmp_path / 'config', url(silent), user=user)}"
    )
    assert message in complaint(plan_cluster(labs(context="test"), NOW))


TOKEN = {"token": "hunter2"}
REFUSED_FIELDS = {
    "as-uid": (TOKEN | {"as": "a", "as-uid": "hunter2"}, {}, "user.as-uid is not supported"),
    "as-user-extra": (TOKEN | {"as": "a", "as-user-extra": {"a": ["hunter2"]}}, {}, "user.as-user-extra is not"),
    "auth-provider": (TOKEN | {"auth-provider": {"name": "oidc"}}, {}, "user.auth-provider is not supported"),
    "a misspelt user field": ({"token-file": "hunter2"}, {}, "user.token-file is not supported"),
    "a misspelt cluster field": (TOKEN, {"proxy_url": "hunter2"}, "cluster.proxy_url is not supported"),
    "a secret as a key": ({"token:hunter2": "x"}, {}, "a field of user is not supported"),
    "a plugin's unknown field": ({"exec": plugin("true")["exec"] | {"cwd": "x"}}, {}, "user.exec.cwd is not"),
    "a plugin that must ask": ({"exec": plugin("true")["exec"] | {"interactiveMode": "Always"}}, {}, "interactiveMode"),
    "a plugin and a token": (TOKEN | plugin("true"), {}, "user.exec and user.token are both set"),
    "a name with no password": ({"username": "hunter2"}, {}, "user.username needs user.password"),
    "groups with no user": (TOKEN | {"as-groups": ["a"]}, {}, "user.as-groups needs user.as"),
    "groups that are no list": (TOKEN | {"as": "a", "as-groups": "hunter2"}, {}, "user.as-groups is not a list"),
    "a user that is two headers": (TOKEN | {"as": "hunter2\r\nImpersonate-Group: x"}, {}, "user.as is not a name"),
    "a proxy with no scheme": (TOKEN, {"proxy-url": "me:hunter2@127.0.0.1:1"}, "cluster.proxy-url is not an http"),
    "a server name that is a number": (TOKEN, {"tls-server-name": 1}, "cluster.tls-server-name is not"),
}


@pytest.mark.parametrize(("user", "cluster", "message"), REFUSED_FIELDS.values(), ids=REFUSED_FIELDS)
def test_a_field_that_would_not_be_honoured_is_refused_by_name(tmp_path, silent, user, cluster, message):
    site = labs(context="test", kubeconfig=write_kubeconfig(tmp_path / "config", url(silent), None, user, cluster))
    assert message in complaint(plan_cluster(site, NOW))
    with pytest.raises(BlockingIOError):
        silent.accept()


def test_empty_and_harmless_fields_are_let_through(tmp_path, silent):
    user = TOKEN | {"as-user-extra": {}, "auth-provider": None, "as": "", "extensions": [{"name": "a"}]}
    path = write_kubeconfig(tmp_path / "config", url(silent), None, user, {"disable-compression": True})
    assert connection_for(labs(context="test", kubeconfig=path).settings.kueue).impersonation == []


@pytest.mark.parametrize("text", ["token: [hunter2", "- hunter2", "contexts: [{name: test, context: {cluster: c}}]"])
def test_a_broken_kubeconfig_is_not_quoted(tmp_path, text):
    (tmp_path / "config").write_text(text)
    assert "is not a kubeconfig" in complaint(plan_cluster(labs(context="test", kubeconfig=f"{tmp_path}/config"), NOW))


def test_lightkube_is_needed_only_with_a_context(tmp_path):
    script = f"""
import sys
sys.modules["lightkube"] = None
import reconciler.schedulers.kueue.apply_writes
from reconciler.schedulers.kueue.plan_writes import plan_cluster
from tests.support.planning.labs import NOW, labs
for site in labs(), labs(context="test", kubeconfig="{tmp_path}/absent"):
    print([note.code for note in plan_cluster(site, NOW).diagnostics])
"""
    output = subprocess.check_output([sys.executable, "-c", script], cwd=needs.ROOT, text=True)
    assert output.splitlines() == ["[]", "['missing-extra']"]
