"""Run the real command in processes forked from one that has imported it, so that a run costs milliseconds.

Run as a module, this is that process: it reads one order a line, and answers with the child's pid and then its exit.
"""

import atexit
import functools
import gc
import itertools
import json
import os
import resource
import signal
import subprocess
import sys
import tempfile
import traceback
from contextlib import redirect_stdout
from datetime import datetime, timedelta
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from tests.support.command import BASE, environment, write_config
from tests.support.needs import ROOT


class Outcome(NamedTuple):
    code: int
    stdout: str
    stderr: str

    @property
    def report(self):
        assert self.stdout.startswith("{"), self
        return json.loads(self.stdout)

    def said(self, severity=None):
        """The codes of the diagnostics."""
        return {found["code"] for found in self.report["diagnostics"] if severity in (None, found["severity"])}


@functools.cache
def _parent():
    process = subprocess.Popen(
        [sys.executable, "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        cwd=ROOT,
        env=environment({"OPENBLAS_NUM_THREADS": "1"}),
    )
    atexit.register(process.communicate)
    return process


def forked(arguments, folder, *, started=None, env=None, ahead=0, die_at_commit=None, file_size=None):
    """One run at a time. Its output passes through files in `folder`.

    `started(pid)` is called before the command begins. Its clock runs `ahead` seconds fast. `die_at_commit` counts
    from 0 the instants just before and just after each commit. `file_size` is the most that it may write to a file.
    """
    parent, files = _parent(), [str(folder / name) for name in ("stdout", "stderr")]
    order = [list(map(str, arguments)), files, env or {}, ahead, die_at_commit, file_size]
    print(json.dumps(order), file=parent.stdin, flush=True)
    pid = int(parent.stdout.readline())
    if started:
        started(pid)
    print(file=parent.stdin, flush=True)
    return Outcome(int(parent.stdout.readline()), *(Path(file).read_text() for file in files))


def _command(arguments):
    from reconciler.cli.main import main

    sys.argv = ["reconciler", *arguments]
    try:
        main()
    except SystemExit as leaving:
        return leaving.code


def _warm_up():
    """Import everything and build every validator, and shorten the pauses between a BMC's retries."""
    from reconciler.drivers.redfish.http import client
    from reconciler.drivers.redfish.write import chip, sending

    import_module("reconciler.drivers.redfish.driver")
    client._BACKOFF, sending._BUSY_PAUSE, chip._SECOND_LOOK_PAUSE = (0.001,) * 3, 0.001, 0.001
    node = {"names": "n", "model": "box", "parents": "rack", "driver": "sim"}
    specs = {
        "Site/site": {"settle": 0},
        "Topology/hall": {"elements": [{"name": "rack", "limit": 6000}], "nodes": [node]},
        "ResourceGroup/job": {"members": "n", "policyBundle": "flex"},
        "LoadTarget/cut": {"element": "rack", "limit": 5000},
    }
    with tempfile.TemporaryDirectory() as folder, (Path(folder) / ".out").open("w") as out, redirect_stdout(out):
        for priority, arguments in enumerate([["apply", "-y"], ["apply", "-y", "-o", "json"], ["plan"], ["status"]]):
            specs["ResourceGroup/job"]["priority"] = priority
            assert _command([*arguments, str(write_config(Path(folder), BASE | specs))]) == 0


def _child(arguments, files, env, ahead, die_at_commit, file_size):
    from reconciler.engine import control
    from reconciler.state.sqlite.database import SqliteDatabase

    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for descriptor, file in enumerate(files, 1):
        os.dup2(os.open(file, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), descriptor)
    os.environ.update(env)
    signal.alarm(100)
    if file_size is not None:
        resource.setrlimit(resource.RLIMIT_FSIZE, (file_size, file_size))

    class Later(datetime):
        @classmethod
        def now(cls, tz=None):
            return datetime.now(tz) + timedelta(seconds=ahead)

    instants, commit = itertools.count(), SqliteDatabase._commit

    def perhaps_die():
        if next(instants) == die_at_commit:
            os.kill(os.getpid(), signal.SIGKILL)

    def mortal_commit(*given):
        perhaps_die()
        commit(*given)
        perhaps_die()

    control.datetime, SqliteDatabase._commit = Later, mortal_commit
    return _command(arguments)


def _serve():
    _warm_up()
    gc.freeze()
    while line := sys.stdin.readline():
        wait, go = os.pipe()
        if not (pid := os.fork()):
            code = 70
            try:
                os.read(wait, 1)
                code = _child(*json.loads(line))
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(code)
        print(pid, flush=True)
        sys.stdin.readline()
        os.write(go, b".")
        os.close(wait)
        os.close(go)
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)


if __name__ == "__main__":
    _serve()
