"""The NVML driver against a real OpenSSH server on loopback."""

import asyncio
import resource
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from reconciler.drivers.nvml.ssh_route import route_to
from tests.support.needs import program
from tests.support.services.nvml import StandIn, eventually, running
from tests.support.services.nvml_calls import always, caps, drive, node, outcomes, read, to, write
from tests.support.services.sshd import Sshd, new_key


@pytest.fixture
def gpus(tmp_path):
    return StandIn(tmp_path / "gpus", 2)


@pytest.fixture
def server(tmp_path, gpus, monkeypatch):
    with Sshd(tmp_path / "ssh", gpus.env) as server:
        monkeypatch.setenv("HOME", str(server.home))
        monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
        yield server


def remote(name="node1", **spec):
    return node(name, **{"host": "{node}", **spec})


def configure(server, line):
    with (server.home / ".ssh/config").open("a") as config:
        print(line, file=config)


def test_one_connection_serves_every_call_despite_noise(server, gpus):
    server.serve(gpus.env, r"""printf 'Welcome\n{"value": 1}\n\377'; echo careful >&2; head -c 99999 /dev/zero""")
    configure(server, "IdentityFile ~/absent\nIdentityFile ~/key\nUserKnownHostsFile ~/hosts\nRequestTTY force")
    server.key.rename(server.home / "key")
    server.known_hosts.write_text("damaged\n" + server.known_hosts.read_text())
    server.known_hosts.rename(server.home / "hosts")

    async def story(driver):
        assert caps(await driver.read(remote())) == [700, 700]
        assert outcomes(await driver.write(remote(sudo=True), [to(gpus, 1, 450)], always)) == ["confirmed"]
        assert caps(await driver.read(remote())) == [700, 450]

    drive(story)
    assert (server.logins, gpus.log("sudo-log")) == (1, [["python3"]])
    assert eventually(lambda: "Disconnected from user" in server.log)


def test_settings_in_the_driver_need_no_ssh_config(server, tmp_path):
    (server.home / ".ssh/config").unlink()
    files = {
        "identityFile": str(server.key.rename(tmp_path / "key")),
        "knownHosts": str(server.known_hosts.rename(tmp_path / "hosts")),
    }
    assert caps(read(remote("127.0.0.1", host=f"{server.user}@{{node}}:{server.port}", **files))) == [700, 700]


def test_a_key_in_the_ssh_agent_and_a_jump_host(server, monkeypatch):
    configure(server, "Host node1\nProxyJump gate")
    # A socket's path must be short.
    with tempfile.TemporaryDirectory() as folder:
        monkeypatch.setenv("SSH_AUTH_SOCK", f"{folder}/agent")
        with subprocess.Popen([program("ssh-agent"), "-D", "-a", f"{folder}/agent"], stdout=subprocess.PIPE) as agent:
            try:
                assert eventually(Path(folder, "agent").exists)
                subprocess.run([program("ssh-add"), "-q", server.key], check=True)
                server.key.unlink()
                assert (caps(read(remote())), server.logins) == ([700, 700], 2)
            finally:
                agent.terminate()


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP], ids=["closed", "silent"])
def test_a_dead_connection_is_reopened(server, number):
    async def story(driver):
        await driver.read(remote())
        server.signal_connections(number)
        return await driver.read(remote(timeout=9))

    assert (caps(drive(story)), server.logins) == ([700, 700], 2)


def test_few_open_files_mean_few_connections_kept(server, monkeypatch):
    monkeypatch.setattr(resource, "getrlimit", lambda _: (12, 12))

    async def story(driver):
        for _ in range(2):
            readings = await asyncio.gather(*(driver.read(remote(name)) for name in ("node1", "node2")))
            assert [caps(reading) for reading in readings] == [[700, 700]] * 2

    drive(story)
    assert server.logins == 3


def test_a_hung_write_is_killed_and_its_neighbour_lands(server, gpus):
    gpus.fault("hang-write", 0)
    assert outcomes(write([to(gpus, 0, 500), to(gpus, 1, 500)], remote(timeout=6))) == ["unconfirmed", "confirmed"]
    assert eventually(lambda: not running(gpus.hung[0]))
    assert (gpus.writes, server.logins) == ([(1, 500)], 1)


def test_a_cut_passes_a_hung_write_and_one_connection_is_kept(server, gpus):
    gpus.fault("hang-write", 0)

    async def story(driver):
        raising = asyncio.create_task(driver.write(remote(), [to(gpus, 0, 600)], always))
        assert await asyncio.to_thread(eventually, lambda: gpus.hung)
        assert outcomes(await driver.write(remote(), [to(gpus, 1, 300)], always, cut=True)) == ["confirmed"]
        gpus.fault(None)
        assert outcomes(await raising) == ["confirmed"]
        assert await asyncio.to_thread(eventually, lambda: "Disconnected from user" in server.log)
        assert caps(await driver.read(remote())) == [600, 300]

    drive(story)
    assert (gpus.writes, server.logins) == ([(1, 300), (0, 600)], 2)


def test_a_hung_write_dies_with_its_connection(server, gpus):
    gpus.fault("hang-write", 0)

    async def story(driver):
        call = asyncio.create_task(driver.write(remote(timeout=60), [to(gpus, 0, 500)], always))
        assert await asyncio.to_thread(eventually, lambda: gpus.hung)
        server.signal_connections()
        return await call

    (result,) = drive(story)
    assert (result.outcome, result.detail) == ("unconfirmed", "the SSH connection was lost")
    assert eventually(lambda: not running(gpus.hung[0]))


def trusting(kind):
    return lambda server: server.known_hosts.write_text(f"[127.0.0.1]:{server.port} {new_key(kind=kind)}")


LOGINS = {
    "no known_hosts": (lambda server: server.known_hosts.unlink(), "host key is unknown"),
    "checks turned off": (
        lambda server: configure(server, "StrictHostKeyChecking no\nUserKnownHostsFile none"),
        "host key is unknown",
    ),
    "another key": (trusting("ssh-ed25519"), "host key has changed"),
    "another kind of key": (trusting("ecdsa-sha2-nistp256"), "host key has changed"),
    "key not authorised": (lambda server: new_key(server.key), "login failed"),
    "damaged key": (lambda server: server.key.write_text("not a key"), "key or settings cannot be used"),
    "damaged config": (lambda server: configure(server, "ConnectTimeout"), "settings cannot be used"),
}


@pytest.mark.parametrize(("spoil", "cause"), LOGINS.values(), ids=LOGINS)
def test_a_failed_login_is_named_and_nothing_is_sent(server, gpus, spoil, cause):
    spoil(server)
    (result,) = write([to(gpus, 0, 500)], remote())
    assert (result.outcome, server.logins, gpus.writes) == ("refused", 0, [])
    assert cause in result.detail
    assert "node1" not in result.detail and "127.0.0.1" not in result.detail


@pytest.mark.parametrize(
    ("listens", "timeout", "cause"), [(False, 25, "connection refused"), (True, 0.2, "not answer")]
)
def test_a_port_without_a_server(server, listens, timeout, cause):
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if listens:
            port.listen()
        assert cause in read(remote(port=port.getsockname()[1], timeout=timeout)).error


def test_what_a_node_lacks_is_named(server, gpus):
    without_packages = server.folder / "bare-python"
    without_packages.write_text(f'#!/bin/sh\nexec {sys.executable} -S -E "$@"\n')
    without_packages.chmod(0o755)
    marker = server.folder / "ran"

    async def story(driver):
        async def error(**spec):
            return (await driver.read(remote(**spec))).error

        assert "pynvml is not installed" in await error(python=str(without_packages))
        assert "Python was not found" in await error(python="python-absent")
        assert "Python was not found" in await error(python=f"touch {marker}; python3")
        assert "`python` is not valid" in await error(python="-s")
        assert "`identityFile`" in await error(identityFile=str(marker))
        gpus.set(None, **{"sudo-refusal": "sudo: a password is required\n"})
        assert "sudo wants a password" in await error(sudo=True)
        server.serve({})
        assert "driver is not loaded" in await error()

    drive(story)
    assert not marker.exists()


@pytest.mark.parametrize("name", ["a b", "a;b", "$(a)", "-oProxyCommand=a", "a\n", "a:0", "a:70000", "`a`@b", ""])
def test_a_name_that_is_no_host_is_refused(server, name):
    assert "`host` is not valid" in read(remote(name)).error


@pytest.mark.parametrize(
    ("host", "expected"),
    [
        ("{node}.example", ("node1.example", 2200, "ops")),
        ("root@{node}:22", ("node1", 22, "root")),
        ("me@corp@{node}", ("node1", 2200, "me@corp")),
        ("::1", ("::1", 2200, "ops")),
        ("root@[::1]:22", ("::1", 22, "root")),
    ],
)
def test_forms_of_host(host, expected):
    assert route_to("node1", node(host=host, port=2200, user="ops").driver)[:3] == expected
