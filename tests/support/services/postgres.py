"""A real PostgreSQL on loopback, with a fresh database for each test."""

import itertools
import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import psycopg

from tests.support import needs

PASSWORD = "correct-horse-battery"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def unprivileged():
    """Popen arguments for a user other than root, whom PostgreSQL refuses."""
    if os.geteuid():
        return {}
    users = {user.pw_name: user for user in pwd.getpwall()}
    user = users.get("postgres") or users["nobody"]
    return {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}


class Postgres:
    """`with Postgres() as server: url = server.database()`."""

    def __init__(self):
        initdb = needs.program("initdb", *sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True))
        self._programs = Path(initdb).resolve().parent
        self._numbers = itertools.count(1)
        self._process = None
        self.port = free_port()

    def __enter__(self):
        # Not under pytest's folder, which another user cannot enter.
        self._folder = Path(tempfile.mkdtemp(prefix="reconciler-postgres-"))
        self._as_user = {"cwd": self._folder, **unprivileged()}
        try:
            (self._folder / "password").write_text(PASSWORD)
            for path in (self._folder, self._folder / "password"):
                os.chown(path, self._as_user.get("user", -1), self._as_user.get("group", -1))
            options = ["-D", "data", "-U", "reconciler", "--pwfile=password", "-A", "password", "-N", "-E", "UTF8"]
            initdb = [self._programs / "initdb", *options, "--locale=C"]
            subprocess.run(initdb, check=True, stdout=subprocess.DEVNULL, **self._as_user)
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self._folder)

    def start(self):
        options = ["-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", "", "-F", "-B", "16MB"]
        log = self._folder / "log"
        with log.open("a") as output:
            self._process = subprocess.Popen([self._programs / "postgres", *options], stderr=output, **self._as_user)
        deadline = time.monotonic() + 60
        while True:
            try:
                return self.sql("SELECT 1")
            except psycopg.OperationalError:
                assert self._process.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.03)

    def stop(self):
        if self._process:
            self._process.send_signal(signal.SIGINT)
            self._process.wait(60)
            self._process = None

    def url(self, database="postgres"):
        return f"postgresql://reconciler:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def database(self):
        """The URL of a new, empty database."""
        name = f"site{next(self._numbers)}"
        self.sql(f"CREATE DATABASE {name}")
        return self.url(name)

    def sql(self, statement, url=None):
        with psycopg.connect(url or self.url(), autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else []

    def dump(self, url):
        """Its tables and rows as plain statements, without the settings that differ between versions."""
        options = ["--inserts", "--no-owner", "--no-privileges", "--dbname", url]
        text = subprocess.run([self._programs / "pg_dump", *options], check=True, capture_output=True, text=True).stdout
        skipped = ("--", "\\", "SET ", "SELECT pg_catalog.set_config")
        return "".join(f"{line}\n" for line in text.splitlines() if line and not line.startswith(skipped))

    def terminate_connections(self):
        """End every other session, as a failover does, and wait until they are gone."""
        others = "FROM pg_stat_activity WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()"
        while self.sql(f"SELECT pg_terminate_backend(pid) {others}"):
            time.sleep(0.01)
