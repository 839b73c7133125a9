"""The files of deploy/, installed under one folder for two users who are not root: the service's and SlurmUser."""

import configparser
import os
import pwd
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support.needs import ROOT, missing, program

# Adding accounts would outlast the tests, so the service borrows this one's user and group.
SERVICE_ACCOUNT = "daemon"
_PLACES = re.compile(r"/(?:opt/reconciler|etc/reconciler|var/lib/reconciler|var/log/slurm)\b")


@contextmanager
def installed():
    if os.geteuid() != 0:
        missing("running as other users needs root")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        yield Installation(Path(folder))


class Installation:
    def __init__(self, root):
        self.root, self.service = root, pwd.getpwnam(SERVICE_ACCOUNT)
        self.state, self.settings = root / "var/lib/reconciler", root / "etc/reconciler"
        self.log, self.hook = root / "var/log/slurm/reconciler.log", root / "slurm-hook"
        self.program = _install_program(root / "opt/reconciler")
        self.hook.write_text(self._moved((ROOT / "deploy/slurm-hook").read_text()))
        self.hook.chmod(0o755)
        self.log.parent.mkdir(parents=True)
        shutil.chown(self.log.parent, "slurm")
        self._unit = configparser.ConfigParser(strict=False, interpolation=None)
        self._unit.read_string(self._moved((ROOT / "deploy/reconciler-watch.service").read_text()))

    def follow(self, page):
        """Run that page's commands that make folders and set their owners and modes."""
        for line in re.findall(r"^ *((?:install -d|chgrp|chmod|find) .*)$", (ROOT / page).read_text(), re.M):
            command = re.sub(r"(?<= )reconciler(?= )", SERVICE_ACCOUNT, self._moved(line))
            subprocess.run(["sh", "-ec", command], check=True)

    def as_the_service(self, *arguments, repo=None, **options):
        """Start the unit's command, or the program with these arguments, with the user, umask and files of the unit."""
        unit = self._unit["Service"]
        self.state.chmod(int(unit["StateDirectoryMode"], 8))
        env = dict(line.split("=", 1) for line in Path(unit["EnvironmentFile"]).read_text().splitlines())
        env |= {"PATH": os.defpath, "HOME": str(self.state), "CREDENTIALS_DIRECTORY": str(self._credentials())}
        words = shlex.split(unit["ExecStart"].replace("${REPO}", env["REPO"]).replace(":9477", ":0"))
        return subprocess.Popen(
            [words[0], *map(str, arguments or words[1:])],
            env=env,
            cwd="/",
            user=self.service.pw_uid,
            group=self.service.pw_gid,
            extra_groups=[],
            umask=int(unit["UMask"], 8),
            **options,
        )

    def as_slurm_user(self):
        """The words that start a command as SlurmUser, once that user has been added to the service's group."""
        return [program("setpriv"), "--reuid=slurm", "--regid=slurm", f"--groups={self.service.pw_gid}"]

    def _credentials(self):
        """As LoadCredential gives them."""
        folder = self.root / "run-credentials"
        folder.mkdir(0o700, exist_ok=True)
        text = self._moved((ROOT / "deploy/reconciler-watch.service").read_text())
        for name, source in re.findall(r"^LoadCredential=(\w+):(.*)$", text, re.M):
            shutil.chown(shutil.copy(source, folder / name), SERVICE_ACCOUNT)
        shutil.chown(folder, SERVICE_ACCOUNT)
        return folder

    def _moved(self, text):
        return _PLACES.sub(lambda place: f"{self.root}{place[0]}", text)


def _install_program(folder):
    """The tests' Python and the checkout may be in root's home, which no other user can enter."""
    base, python = Path(sys.base_prefix), Path(sys.executable).resolve()
    env = {"PYTHONPATH": f"{_readable(ROOT / 'reconciler', folder).parent}"}
    env["PYTHONPATH"] += f":{_readable(Path(sysconfig.get_path('purelib')), folder)}"
    if not _is_readable(python):
        for library in (base / "lib").glob("libpython*.so*"):
            _link(library, folder / library.name)
        _readable(Path(sysconfig.get_path("stdlib")), folder / "lib")
        python = _link(python, folder / "python")
        env |= {"PYTHONHOME": str(folder)}
    env["LD_LIBRARY_PATH"] = f"{_readable(Path(os.environ['LD_LIBRARY_PATH'].partition(':')[0]), folder)}:{folder}"
    (command := folder / "bin/reconciler").parent.mkdir(parents=True)
    words = ["/usr/bin/env", *map("=".join, env.items()), str(python), "-P", "-m", "reconciler"]
    command.write_text(f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n')
    command.chmod(0o755)
    return command


def _is_readable(path):
    return all(part.stat().st_mode & 0o001 for part in (path, *path.parents))


def _readable(folder, beside):
    if _is_readable(folder):
        return folder
    unused = shutil.ignore_patterns("site-packages", "test")
    copy = shutil.copytree(folder, beside / folder.name, ignore=unused, copy_function=_link)
    copy.chmod(0o755)
    return copy


def _link(source, target):
    Path(target).parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(os.path.realpath(source), target)
    except OSError:
        shutil.copy(source, target)
    return target
