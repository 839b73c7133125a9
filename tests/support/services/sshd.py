"""A real OpenSSH server on loopback, with keys, config and a client's home folder of its own.

with Sshd(tmp_path / "ssh", gpus.env) as server:
    run("plan", config, env={"HOME": str(server.home)})    # `host: "{node}"` leads to the server
"""

import os
import pwd
import shlex
import signal
import socket
import subprocess
import sys
import warnings
from contextlib import suppress
from pathlib import Path

from tests.support.needs import program
from tests.support.services.nvml import eventually
from tests.support.services.nvml_guard import guarded

with warnings.catch_warnings(action="ignore"):
    import asyncssh

CONFIG = """
ListenAddress 127.0.0.1:{port}
HostKey {folder}/host_key
AuthorizedKeysFile {folder}/authorized_keys
PidFile none
StrictModes no
UsePAM no
PasswordAuthentication no
KbdInteractiveAuthentication no
PermitUserRC no
AllowTcpForwarding local
PermitOpen 127.0.0.1:{port}
LogLevel VERBOSE
SetEnv HOME={folder} ZDOTDIR={folder}
ForceCommand /bin/sh {folder}/session
"""


def new_key(path=None, kind="ssh-ed25519"):
    """The public half, as a line of text."""
    key = asyncssh.generate_private_key(kind)
    if path:
        path.touch(0o600)
        key.write_private_key(path)
    return key.export_public_key().decode()


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Sshd:
    def __init__(self, folder, env=None):
        self.folder = Path(folder)
        self.home = self.folder / "home"
        self.user = pwd.getpwuid(os.geteuid()).pw_name
        self.port = free_port()
        self.key = self.home / ".ssh/id_ed25519"
        self.known_hosts = self.home / ".ssh/known_hosts"
        self.key.parent.mkdir(parents=True)
        self.host_key = new_key(self.folder / "host_key")
        self.known_hosts.write_text(f"[127.0.0.1]:{self.port} {self.host_key}")
        (self.folder / "authorized_keys").write_text(new_key(self.key))
        (self.folder / "config").write_text(CONFIG.format(port=self.port, folder=self.folder))
        (self.home / ".ssh/config").write_text(f"Host *\nHostName 127.0.0.1\nPort {self.port}\nUser {self.user}\n")
        self.serve(env or {})

    def serve(self, env, login_script=""):
        """Set what later commands find. Whatever `env` says, NVML is a stand-in."""
        env = guarded({"PATH": f"{Path(sys.executable).parent}:{os.defpath}", **env})
        exports = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in env.items())
        (self.folder / "session").write_text(f'{exports}{login_script}\nexec /bin/sh -c "$SSH_ORIGINAL_COMMAND"\n')

    @property
    def log(self):
        return (self.folder / "log").read_text()

    @property
    def logins(self):
        return self.log.count("Accepted publickey")

    def signal_connections(self, number=signal.SIGKILL):
        """Signal the server's own processes for the open connections, and not the commands that they run."""
        parents = {}
        for stat in Path("/proc").glob("[0-9]*/stat"):
            with suppress(OSError):
                name, _, rest = stat.read_text().partition("(")[2].rpartition(")")
                if name.startswith("sshd"):
                    parents[int(stat.parent.name)] = int(rest.split()[1])
        family = [self.process.pid]
        for parent in family:
            family += [pid for pid in parents if parents[pid] == parent]
        for pid in family[1:]:
            with suppress(ProcessLookupError):
                os.kill(pid, number)

    def __enter__(self):
        if os.geteuid() == 0:
            # As root, sshd needs this empty folder, which otherwise only its service makes.
            Path("/run/sshd").mkdir(0o755, exist_ok=True)
        (self.folder / "log").touch()
        self.process = subprocess.Popen(
            [program("sshd"), "-D", "-f", self.folder / "config", "-E", self.folder / "log"]
        )
        eventually(lambda: "Server listening" in self.log or self.process.poll() is not None)
        assert "Server listening" in self.log, self.log
        return self

    def __exit__(self, *_):
        self.signal_connections()
        self.process.terminate()
        self.process.wait()
