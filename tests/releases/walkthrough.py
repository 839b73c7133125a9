"""Run a release's commands as a script would, and note each exit code and every JSON key that is printed."""

import json

from reconciler.config.load import load_documents
from reconciler.model.documents.bundle import PROFILES, profile_mask
from tests.support.services.bmcs import bmcs

# Their keys are names from the config, and not part of the format.
_BY_NAME = {"caps", "cpuCaps", "draw", "groups", "results", "gpus", "gained", "lost"}


class Walkthrough:
    def __init__(self, release):
        self._release = release
        self.json_keys = set()
        """Such as `plan budgets.limit`."""
        self.exit_codes = []
        """Such as `plan of a broken config: 1`."""

    def run(self, case, *arguments):
        done = self._release.run(*arguments, "--output", "json")
        self.exit_codes.append(f"{case}: {done.returncode}")
        self.json_keys.update(f"{arguments[0]} {path}" for path in _paths(json.loads(done.stdout)))

    def on_simulated_nodes(self, config, state):
        """This applies the config to `state`, and leaves a hold and a pause there."""
        at, backup = [config, "--state", state], state.with_name("backup.json")
        hold = ["--for", "1h", "--reason", "grid event"]
        self.run("validate", "validate", config)
        self.run("plan with changes", "plan", *at)
        self.run("plan --detailed-exitcode with changes", "plan", *at, "--detailed-exitcode")
        self.run("apply with neither a terminal nor --yes", "apply", *at)
        self.run("apply", "apply", *at, "--yes")
        self.run("plan --detailed-exitcode without changes", "plan", *at, "--detailed-exitcode")
        self.run("limit that cannot be met", "limit", "rack-a", "1000", *at, *hold)
        self.run("status with a budget over", "status", *at)
        self.run("plan --detailed-exitcode with a budget over", "plan", *at, "--detailed-exitcode")
        self.run("explain with a budget over", "explain", "rack-a", *at)
        self.run("quota with a budget over", "quota", *at)
        self.run("limit --clear", "limit", "rack-a", "--clear", "--state", state)
        self.run("limit of an unknown element", "limit", "absent", "1000", *at, *hold)
        self.run("resume", "resume", *at)
        self.run("pause", "pause", *at, "--reason", "maintenance")
        self.run("limit", "limit", "rack-a", "5500", *at, *hold)
        for verb in ("plan", "status", "history"):
            self.run(f"{verb} under a hold", verb, *at)
        self.run("explain", "explain", "notebooks", *at)
        self.run("apply under a hold", "apply", *at, "--yes")
        span = ["--from", "2118-12-31T12:00:00Z", "--to", "2119-01-01T12:00:00Z", "--step", "6h"]
        self.run("simulate", "simulate", *at, *span, "--out", state.with_name("report.html"))
        self.run("state export", "state", "export", *at, "--out", backup)
        self.run("state import", "state", "import", backup, "--state", state.with_name("copy"))
        self.run("state import over other state", "state", "import", backup, "--state", state)
        self.run("validate of a missing folder", "validate", config / "absent")
        self.run("an unknown option", "plan", "--no-such-option")

    def on_bmcs(self, folder):
        """What only a real driver shows: workload profiles, measured draw, `doctor`, and a device that fails."""
        at = [folder, "--state", folder / ".state"]
        with bmcs(load_documents(_two_nodes(lambda _: "sim")), profiles=profile_mask(PROFILES)) as fleet:
            folder.mkdir()
            (folder / "site.yaml").write_text("\n---\n".join(map(json.dumps, _two_nodes(fleet.driver))))
            self.run("doctor", "doctor", *at)
            self.run("plan for real nodes", "plan", *at)
            self.run("apply to real nodes with an empty ledger", "apply", *at, "--yes")
            self.run("apply --adopt", "apply", *at, "--yes", "--adopt")
            self.run("reset", "reset", "n1", *at, "--yes")
            self.run("status with drift", "status", *at)
            fleet.fault("n1", "refuse")
            self.run("apply with a write refused", "apply", *at, "--yes")
            fleet.fault("n2", "down")
            self.run("status with a node down", "status", *at)
            self.run("doctor with a node down", "doctor", *at)


def _two_nodes(driver_of):
    nodes = [{"names": name, "model": "gb300", "parents": "rack", "driver": driver_of(name)} for name in ("n1", "n2")]
    specs = {
        "Site": {"settle": 0},
        "Topology": {"policyBundle": "none", "elements": [{"name": "rack", "limit": "20kW"}], "nodes": nodes},
        "ResourceGroup": {"members": "n1", "policyBundle": "MaxQ", "workloadProfiles": ["llm-training"]},
    }
    return [
        {"apiVersion": "reconciler/v1", "kind": kind, "metadata": {"name": "hall"}, "spec": spec}
        for kind, spec in specs.items()
    ]


def _paths(value, above="", *, in_list=False):
    if isinstance(value, list):
        for item in value:
            yield from _paths(item, above, in_list=True)
    elif isinstance(value, dict):
        named = not in_list and above.rstrip(".").rpartition(".")[2] in _BY_NAME
        for key, item in value.items():
            path = above + ("*" if named else key)
            yield path
            yield from _paths(item, f"{path}.")


def walk_through(release, config, folder):
    """The JSON keys and exit codes. `folder / "state"` is left with the config applied."""
    folder.mkdir(exist_ok=True)
    walkthrough = Walkthrough(release)
    walkthrough.on_simulated_nodes(config, folder / "state")
    walkthrough.on_bmcs(folder / "bmcs")
    return {"json": sorted(walkthrough.json_keys), "exit codes": walkthrough.exit_codes}
