"""Record what the release writes and offers, for clones that lack its commit.

    python -m tests.releases.record state|interface

The recordings are the promise that the tests hold. Record again only to cover more, never to make a test pass.
"""

import json
import re
import shutil
import sys
import tempfile
from pathlib import Path

from tests.releases import interface
from tests.releases.walkthrough import walk_through
from tests.support.releases import RECORDINGS, RELEASED, Release, config_repository, released_source
from tests.support.services.postgres import Postgres


def use(release, config, state):
    """A day at the site: an apply, three jobs of which one ends, two holds and a pause."""
    at = [config, "--state", state]
    release.json("apply", *at, "--yes")
    for hook, job, nodes in [
        ("prolog", 101, "n2"),
        ("prolog", 102, "n5"),
        ("epilog", 102, "n5"),
        ("prolog", 103, "n[4-5]"),
    ]:
        variables = {"ID": job, "NODELIST": nodes, "PARTITION": "batch", "ACCOUNT": "physics", "QOS": "high"}
        variables |= {"NAME": f"étude {job}", "RESTART_COUNT": job % 2}
        done = release.run("slurm", hook, *at, env={f"SLURM_JOB_{key}": str(value) for key, value in variables.items()})
        assert done.returncode == 0, done.stderr
    release.json("limit", "rack-a", "7500", *at, "--for", "2h", "--reason", "cooling fault")
    release.json("limit", "feed", "15kW", *at, "--for", "1d", "--reason", "grid event")
    release.json("pause", *at, "--reason", "firmware update")
    release.probe("fill", state)


def save(name, value, indent=None):
    (RECORDINGS / f"{name}.json").write_text(json.dumps(value, indent=indent) + "\n")


def record_state(release, config, folder):
    use(release, config, folder / "state")
    shutil.copyfile(folder / "state/ledger.db", RECORDINGS / "ledger.db")
    save("read-from-sqlite", release.read(config, folder / "state"))

    with Postgres() as server:
        use(release, config, url := server.database())
        (RECORDINGS / "postgres.sql").write_text(server.dump(url))
        save("read-from-postgres", release.read(config, url))


def record_interface(release, config, folder):
    listener = folder / "source/reconciler/engine/watch/listener.py"
    routes = re.findall(r'^ +"(/[\w.]*)": \w+,$', listener.read_text(), re.M)
    offered = {
        "commands": release.probe("commands"),
        "yaml": release.probe("yaml-fields"),
        **walk_through(release, config, folder / "walkthrough"),
        **interface.listener(release, config, folder / "walkthrough/state", routes),
        "python names": release.probe("python-names"),
        "python results": release.probe("python-results", config),
    }
    save("interface", offered, indent=1)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        source = released_source(scratch / "source") or sys.exit(f"this clone does not have the commit {RELEASED}")
        record = {"state": record_state, "interface": record_interface}[sys.argv[1]]
        record(Release(source, scratch), config_repository(scratch / "config"), scratch)
