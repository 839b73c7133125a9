"""Write configs and run the real command on them."""

import json
import os
import subprocess
import sys

BASE = {
    "DeviceModel/box": {"flavor": "h100", "gpus": {"count": 8, "min": 200, "max": 700}, "overhead": 1000},
    "PolicyBundle/flex": {"limits": {"gpu": {"target": 700, "floor": 400}}, "dpm": {"strategy": "proportional"}},
    "PolicyBundle/mid": {"limits": {"gpu": {"target": 500, "floor": 300}}, "dpm": {"strategy": "proportional"}},
    "PolicyBundle/fixed": {"limits": {"gpu": {"target": 700, "floor": 400}}},
}
COMMAND = [sys.executable, "-m", "reconciler"]


def documents(specs):
    """Documents from `Kind/name: spec`. A spec of None is left out; its key `metadata` joins the metadata."""
    found = []
    for key, spec in specs.items():
        if spec is not None:
            kind, name = key.split("/", 1)
            metadata = {"name": name, **spec.get("metadata", {})}
            body = {field: value for field, value in spec.items() if field != "metadata"}
            found.append({"apiVersion": "reconciler/v1", "kind": kind, "metadata": metadata, "spec": body})
    return found


def write_config(folder, specs):
    """Replace the config in one step, so that a watcher never sees half of it."""
    folder.mkdir(parents=True, exist_ok=True)
    text = "---\n".join(json.dumps(document, indent=1, ensure_ascii=False) + "\n" for document in documents(specs))
    (folder / ".draft").write_text(text)
    (folder / ".draft").replace(folder / "site.yaml")
    return folder


def environment(extra=None):
    clean = {name: value for name, value in os.environ.items() if not name.startswith(("RECONCILER_", "GITHUB_"))}
    return clean | (extra or {})


def run(*arguments, env=None, cwd=None, timeout=120):
    return subprocess.run(
        [*COMMAND, *map(str, arguments)],
        capture_output=True,
        text=True,
        stdin=subprocess.DEVNULL,
        env=environment(env),
        cwd=cwd,
        timeout=timeout,
    )


def run_json(*arguments, **options):
    """The exit code and the one object printed."""
    done = run(*arguments, "--output", "json", **options)
    assert done.stdout.startswith("{"), done.stderr
    return done.returncode, json.loads(done.stdout)
