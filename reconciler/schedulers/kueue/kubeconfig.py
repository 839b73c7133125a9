"""Load the kubeconfig context that the Site names. A kubeconfig holds secrets, so no message quotes from it."""

import base64
import json
import os
import subprocess
from pathlib import Path
from typing import Any

from lightkube.config.kubeconfig import KubeConfig, SingleConfig
from lightkube.config.models import User, UserExec
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from reconciler.model.diagnostics import Refusal, refusal
from reconciler.model.documents.kueue import KueueSettings

_PLUGIN_SECONDS = 30


def context_of(settings: KueueSettings) -> SingleConfig:
    """Never falls back to the current context, a service account or a default server: that may be another cluster."""
    files = (
        [settings.kubeconfig]
        if settings.kubeconfig
        else (os.environ.get("KUBECONFIG") or "~/.kube/config").split(os.pathsep)
    )
    for name in filter(None, files):
        try:
            config = _read(Path(name).expanduser(), settings.context)
        except FileNotFoundError:
            continue
        except OSError as problem:
            raise _unusable(f"cannot read {name}: {problem.strerror}") from None
        except (YAMLError, ValueError, LookupError, TypeError, AttributeError, RuntimeError):
            raise _unusable(f"{name} is not a kubeconfig with a server and a user for {settings.context}") from None
        if config:
            user = config.user or User()
            return config._replace(user=_from_plugin(config, user.exec) if user.exec else user)
    raise _unusable(f"there is no context {settings.context} in {' or '.join(files)}")


def _read(path: Path, context: str | None) -> SingleConfig | None:
    whole = YAML(typ="safe").load(path.read_bytes()) or {}

    def entries(key: str, name: str | None) -> list[dict[str, Any]]:
        return [entry for entry in whole.get(key) or () if entry["name"] == name][:1]

    if not (contexts := entries("contexts", context)):
        return None
    named = contexts[0]["context"]
    clusters, users = entries("clusters", named["cluster"]), entries("users", named.get("user"))
    if not clusters[0]["cluster"]["server"].startswith(("https://", "http://")):
        raise ValueError
    return KubeConfig.from_dict({"contexts": contexts, "clusters": clusters, "users": users}, path).get(context)


def _from_plugin(config: SingleConfig, plugin: UserExec) -> User:
    """Run a credential plugin. lightkube would set no timeout, and handles neither its v1 API nor certificates."""
    request = {"apiVersion": plugin.apiVersion, "kind": "ExecCredential", "spec": {"interactive": False}}
    variables = {variable.name: variable.value for variable in plugin.env or ()}
    command = config.abs_file(plugin.command) if os.sep in plugin.command else plugin.command
    try:
        done = subprocess.run(
            [command, *(plugin.args or ())],
            env={**os.environ, **variables, "KUBERNETES_EXEC_INFO": json.dumps(request)},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_PLUGIN_SECONDS,
            check=True,
        )
        status = json.loads(done.stdout)["status"]
        if "token" in status:
            return User(token=status["token"])
        certificate, key = (status[name].encode() for name in ("clientCertificateData", "clientKeyData"))
        return User(
            client_cert_data=base64.b64encode(certificate).decode(), client_key_data=base64.b64encode(key).decode()
        )
    except OSError as problem:
        cause = f"cannot be run: {problem.strerror}"
    except subprocess.TimeoutExpired:
        cause = f"gave no answer in {_PLUGIN_SECONDS}s"
    except subprocess.CalledProcessError as problem:
        cause = f"exited with status {problem.returncode}"
    except (ValueError, LookupError, TypeError, AttributeError):
        cause = "printed no credential"
    raise _unusable(f"the credential plugin {plugin.command} {cause}")


def _unusable(cause: str) -> Refusal:
    return refusal("kueue-kubeconfig", f"cannot reach Kueue: {cause}")
