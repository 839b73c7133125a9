"""A real Slurm on loopback: munged, slurmctld and a slurmd for each node, with everything in one folder."""

import os
import shlex
import socket
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

from tests.support.command import COMMAND
from tests.support.needs import missing, program
from tests.support.services.nvml import eventually

CONFIG = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={port}
SlurmUser=root
AuthInfo=socket={socket}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
ProctrackType=proctrack/pgid
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
ReturnToService=2
KillWait=1
StateSaveLocation={folder}/saved
SlurmctldPidFile={folder}/slurmctld.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdSpoolDir={sockets}/%n
SlurmdPidFile={folder}/%n.pid
SlurmdLogFile={folder}/%n.log
PrologSlurmctld={folder}/prolog
EpilogSlurmctld={folder}/epilog
{nodes}
PartitionName=batch Nodes=ALL Default=YES
PartitionName=urgent Nodes=ALL Hidden=YES
{more}
"""


def free_ports(count):
    with ExitStack() as stack:
        probes = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [probe.getsockname()[1] for probe in probes]


class Slurm:
    def __init__(self, folder, nodes, more=""):
        """`more` is further lines of slurm.conf."""
        if os.geteuid() != 0:
            missing("slurmd needs root")
        self.folder, self.nodes, self._more = Path(folder), nodes, more
        self.env = {"SLURM_CONF": str(self.folder / "slurm.conf")}
        self.folder.mkdir(parents=True)
        self.hooks()

    def hooks(self, *arguments, prolog=()):
        """Run the hooks as root with these arguments. Without any, they do nothing."""
        for kind, more in (("prolog", prolog), ("epilog", ())):
            words = shlex.join([*COMMAND, "slurm", kind, *map(str, arguments), *more]) if arguments else "/bin/true"
            self.hook_is(
                f"/usr/bin/env SLURM_CONF={self.env['SLURM_CONF']} {words} >>{self.folder}/hooks.log 2>&1", kind
            )

    def hook_is(self, command, *kinds):
        for kind in kinds or ("prolog", "epilog"):
            (self.folder / kind).write_text(f"#!/bin/sh\nexec {command}\n")
            (self.folder / kind).chmod(0o755)

    def run(self, name, *arguments):
        return subprocess.run(
            [program(name), *map(str, arguments)],
            env={"PATH": os.defpath, **self.env},
            cwd=self.folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=60,
        )

    def submit(self, *arguments, script="true"):
        """A batch job that runs its script and then stays until `finish`. Gives its id."""
        stay = "touch began-$SLURM_JOB_ID; while [ ! -e end-$SLURM_JOB_ID ] && [ ! -e end ]; do sleep 0.1; done"
        done = self.run("sbatch", "--parsable", *arguments, "--wrap", f"{script}; {stay}")
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def began(self, job):
        return (self.folder / f"began-{job}").exists()

    def finish(self, job):
        (self.folder / f"end-{job}").touch()

    def state(self, job):
        return self.run("squeue", "--noheader", "--all", "--states=all", f"--jobs={job}", "--format=%T").stdout.strip()

    def wait(self, condition):
        assert eventually(condition, 60), self.logs()

    def logs(self):
        return "\n".join(f"{file.name}:\n{file.read_text()[-2000:]}" for file in self.folder.glob("*.log"))

    def __enter__(self):
        with ExitStack() as self._stack:
            # A socket's path may have 108 bytes, which pytest's folders can exceed.
            sockets = Path(self._stack.enter_context(tempfile.TemporaryDirectory()))
            sockets.chmod(0o755)
            self._start_munge(sockets / "munge")
            host, (port, *ports) = socket.gethostname().partition(".")[0], free_ports(len(self.nodes) + 1)
            nodes = "\n".join(
                f"NodeName={node} NodeHostname={host} NodeAddr=127.0.0.1 Port={own} CPUs=8"
                for node, own in zip(self.nodes, ports, strict=True)
            )
            places = {"folder": self.folder, "sockets": sockets, "socket": sockets / "munge", "more": self._more}
            (self.folder / "slurm.conf").write_text(CONFIG.format(host=host, port=port, nodes=nodes, **places))
            self._daemon("slurmctld", "-D", "-c")
            for node in self.nodes:
                self._daemon("slurmd", "-D", "-N", node)
            self.wait(lambda: set(self.run("sinfo", "--noheader", "--format=%t").stdout.split()) == {"idle"})
            self._stack = self._stack.pop_all()
        return self

    def __exit__(self, *_):
        with self._stack:
            self.hooks()
            (self.folder / "end").touch()
            self.run("scancel", "--user=root")
            eventually(lambda: not self.run("squeue", "--noheader", "--all").stdout, 20)

    def _start_munge(self, path):
        key = self.folder / "munge.key"
        assert self.run("mungekey", "--create", f"--keyfile={key}").returncode == 0
        files = (f"--{name}-file={self.folder}/munge.{name}" for name in ("key", "pid", "seed"))
        self._daemon("munged", "--foreground", "--force", f"--socket={path}", *files)
        self.wait(path.exists)

    def _daemon(self, name, *arguments):
        with (self.folder / "daemons.log").open("a") as log:
            process = subprocess.Popen(
                [program(name), *arguments],
                env={"PATH": os.defpath, **self.env},
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        self._stack.callback(_end, process)


def _end(process):
    process.terminate()
    try:
        process.wait(5)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
