"""Signals, the lock, and the question that `apply` asks on a terminal."""

import json
import os
import pty
import re
import signal
import subprocess
import threading
from contextlib import closing, contextmanager, suppress

import pytest

from reconciler.simulation.bmc.options import BmcAccount
from reconciler.state.open import open_store
from tests.support.command import COMMAND, environment
from tests.support.services.nvml import eventually
from tests.support.sites.checked_hall import group, hall, running

PROD = group("n3", priority=0)
BEFORE = {"n1": [700, 700], "n2": [700, 700], "n3": [200, 200]}
AFTER = {"n1": [450, 450], "n2": [450, 450], "n3": [700, 700]}
SIGNALS = [signal.SIGINT, signal.SIGTERM]


@contextmanager
def with_sessions(folder, **options):
    with hall(folder, login=BmcAccount("operator", "secret", ("session",)), **options) as site:
        site.drivers = {name: {"credentials": "bmc"} for name in site.drivers}
        site.env = {"RECONCILER_BMC_USERNAME": "operator", "RECONCILER_BMC_PASSWORD": "secret"}
        site.specs["ResourceGroup/batch"] = group(["n1", "n2"], priority=10)
        site.apply("--adopt")
        site.forget()
        site.specs["ResourceGroup/prod"] = PROD
        yield site


@contextmanager
def once(condition, action):
    thread = threading.Thread(target=lambda: eventually(condition) and action())
    thread.start()
    yield
    thread.join()


@pytest.mark.parametrize("number", SIGNALS, ids=lambda number: number.name)
@pytest.mark.parametrize("write", [1, 4, 5], ids=["while lowering", "before settling", "while raising"])
def test_a_signal_stops_the_pass_which_says_what_it_did(tmp_path, number, write):
    with with_sessions(tmp_path, latency=0.005) as site:
        site.specs["Site/site"] = {"settle": "1h" if write == 4 else 0}
        site.at_write(write, lambda: site.signal(number))
        done = site.apply()
        assert (done.code, done.said("error"), site.fleet.sessions()) == (3, {"interrupted"}, 0)
        assert done.report["caps"] == site.caps() != AFTER
        listed = {(action["node"], gpu) for action in done.report["actions"] for gpu in action["gpus"]}
        assert listed == {(node, gpu) for node, gpu, _ in site.written()}

        site.specs["Site/site"] = {"settle": 0}
        site.assert_converged(site.apply())
        assert (site.caps(), len(site.written())) == (AFTER, 6)


def test_a_stopped_pass_shows_the_loads_before_and_after(tmp_path):
    with running(tmp_path) as site:
        site.specs |= {"Site/site": {"settle": "1h"}, "ResourceGroup/prod": PROD}
        site.at_write(4, lambda: site.signal(signal.SIGINT))
        assert re.search(r"rack +3,500 W +2,500 W", site.apply(output="text").stdout)


@pytest.mark.parametrize("command", [["plan"], ["apply", "--yes"]], ids=" ".join)
def test_a_signal_while_reading_does_not_wait_for_a_hung_bmc(tmp_path, command):
    with with_sessions(tmp_path) as site:
        site.drivers["n1"] = {"timeout": "1h"}
        site.fleet.fault("n1", "hung")
        with once(lambda: site.fleet.sessions() == 2, lambda: site.signal(signal.SIGTERM)):
            done = site.run(*command)
        assert (done.code, done.said(), site.written(), site.fleet.sessions()) == (1, {"interrupted"}, [], 0)


def test_a_second_signal_gives_up_on_a_hung_raise_which_stays_on_record(tmp_path):
    with with_sessions(tmp_path) as site:
        site.drivers["n3"]["writeTimeout"] = "1h"
        site.fleet.fault("n3", "hung-write")

        def sent():
            return ("n3", "PATCH") in [request[:2] for request in site.fleet.requests.copy()]

        with once(sent, lambda: [site.signal(number) for number in SIGNALS]):
            done = site.apply()
        assert (done.code, done.report["results"]["n3"], site.fleet.sessions()) == (3, "unconfirmed", 0)
        assert {action["node"] for action in done.report["actions"]} == {"n1", "n2"}
        # The raise that was sent counts. The one behind it was withdrawn.
        assert site.run("status").report["budgets"][0]["load"] == 300 + 4 * 450 + 700 + 200


def test_the_lock_names_its_holder_and_dies_with_it(tmp_path):
    with running(tmp_path) as site:
        site.specs |= {"Site/site": {"settle": "1h"}, "ResourceGroup/prod": PROD}
        arguments = site.arguments("apply", "--yes")
        with subprocess.Popen([*COMMAND, *arguments], env=environment(), stdin=subprocess.DEVNULL) as holder:
            try:
                assert eventually(lambda: len(site.written()) == 4, 60)
                refused = site.apply("--lock-timeout", "50ms")
                assert (refused.code, refused.said()) == (1, {"locked"})
                assert f"reconciler apply (pid {holder.pid}," in refused.report["diagnostics"][0]["message"]
                assert site.run("plan").code == 0

                site.specs["Site/site"] = {"settle": 0}
                threading.Timer(0.3, holder.kill).start()
                assert (site.apply("--lock-timeout", "60s").code, site.caps()) == (0, AFTER)
            finally:
                holder.kill()


def test_a_signal_ends_the_wait_for_the_lock(tmp_path):
    with running(tmp_path) as site, closing(open_store(str(site.state))) as store, store.lock("a test"):
        with once(lambda: site.threads() > 1, lambda: site.signal(signal.SIGINT)):
            done = site.apply("--lock-timeout", "1h")
        assert (done.code, done.said()) == (1, {"interrupted"})


@pytest.mark.parametrize(("write", "most"), [(1, 2), (4, 4), (5, 5)])
def test_a_pass_that_loses_the_lock_stops_writing(tmp_path, write, most):
    with running(tmp_path) as site:
        site.specs["ResourceGroup/prod"] = PROD
        site.at_write(write, (site.state / "lock").unlink)
        done = site.apply()
        assert (done.code, done.said("error")) == (3, {"lock-lost", "interrupted"})
        assert len(site.written()) <= most
        assert done.report["caps"] == site.caps()
        site.assert_converged(site.apply())


def on_a_terminal(site, answer, *options, env=None, meanwhile=lambda: None):
    """The exit code, what the terminal showed, and the standard output if JSON was asked for."""
    ours, theirs = pty.openpty()
    process = subprocess.Popen(
        [*COMMAND, *site.arguments("apply", *options)],
        stdin=theirs,
        stdout=subprocess.PIPE if "json" in options else theirs,
        stderr=theirs,
        env=environment({"TERM": "xterm", "NO_COLOR": "", **(env or {})}),
    )
    os.close(theirs)
    shown = b""
    with suppress(OSError):
        while part := os.read(ours, 65_536):
            shown += part
            if answer and b"[y/N]" in shown:
                meanwhile()
                os.write(ours, answer)
                answer = None
    printed = process.communicate()[0]
    os.close(ours)
    return process.returncode, shown.decode(), printed and json.loads(printed)


def test_apply_asks_on_a_terminal(tmp_path):
    with running(tmp_path) as site:
        site.specs["ResourceGroup/prod"] = PROD
        code, shown, _ = on_a_terminal(site, b"\n", env={"NO_COLOR": "1"})
        assert (code, site.caps(), "\x1b" in shown) == (1, BEFORE, False)
        assert "steal" in shown.partition("Apply this plan?")[0]

        code, shown, _ = on_a_terminal(site, b"y\n")
        assert (code, site.caps()) == (0, AFTER)
        assert "\x1b[" in shown and "Lowering" in shown
        assert "\x1b" not in site.run("status", output="text").stdout


def test_what_was_agreed_to_is_checked_again_under_the_lock(tmp_path):
    with running(tmp_path) as site:
        site.specs["ResourceGroup/prod"] = PROD
        code, _, report = on_a_terminal(site, b"y\n", "-o", "json", meanwhile=lambda: site.fleet.fault("n1", "down"))
        assert (code, report["diagnostics"][0]["code"], site.written()) == (1, "stale-plan", [])
