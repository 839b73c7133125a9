"""The commands against the recorded trees of real BMCs, served so that they keep what is written."""

import json
from contextlib import contextmanager

from tests.support.command import write_config
from tests.support.forks.run import forked
from tests.support.needs import shared_data
from tests.support.services.bmcs import tree_server


@contextmanager
def recorded(folder, name, model, limits):
    """Gives a function that runs a command, and one that returns the writes since it was last called."""
    with tree_server(json.loads(shared_data(f"redfish/{name}.json").read_text())) as (url, seen):
        node = {"names": "box", "model": model, "parents": "rack", "driver": {"type": "redfish", "url": url}}
        specs = {
            "Topology/hall": {"policyBundle": "none", "elements": [{"name": "rack", "limit": "20kW"}], "nodes": [node]},
            "PolicyBundle/run": {"limits": limits},
            "ResourceGroup/job": {"members": "box", "policyBundle": "run"},
        }
        config = write_config(folder / "config", specs)

        def writes():
            found = [(sent.path.split("/")[-2], sent.body) for sent in seen if sent.method != "GET"]
            seen.clear()
            return found

        yield lambda *words: forked([*words, config, "--state", folder / "state", "-o", "json"], folder), writes


def test_dgx_h100(tmp_path):
    with recorded(tmp_path, "dgx-h100", "dgx-h100", {"gpu": {"target": 500}}) as (run, writes):
        assert (run("plan").report["caps"], writes()) == ({"box": [500] * 8}, [])
        done = run("apply", "--adopt", "--yes")
        assert (done.code, done.said(), done.report["results"]) == (0, set(), {"box": "confirmed"})
        assert writes() == [(f"GPU_SXM_{n}", {"PowerLimitWatts": {"SetPoint": 500}}) for n in range(1, 9)]
        assert (run("apply", "--yes").code, run("status").report["caps"], writes()) == (0, {"box": [500] * 8}, [])


def test_gb300_with_its_cpus(tmp_path):
    limits = {"gpu": {"target": 1000}, "cpu": {"target": 200}}
    with recorded(tmp_path, "supermicro-gb300", "gb300", limits) as (run, writes):
        done = run("apply", "--adopt", "--yes")
        assert (done.code, done.said(), done.report["budgets"][0]["load"]) == (0, set(), 1500 + 4 * 1000 + 2 * 200)
        assert [action["after"] for action in done.report["actions"] if "cpus" in action] == [[200, 200]]
        capped = {chip: body["PowerLimitWatts"]["SetPoint"] for chip, body in writes() if chip != "Controls"}
        assert capped == {f"GPU_{n}": 1000 for n in range(4)} | {"CPU_0": 200, "CPU_1": 200}
        assert (run("apply", "--yes").code, writes()) == (0, [])


def test_gb200_gpus_without_limits_are_unknown_and_never_zero(tmp_path):
    with recorded(tmp_path, "gb200-no-gpu-limits", "gb200", {"gpu": {"target": 1000}}) as (run, writes):
        for outcome in (run("plan"), run("apply", "--adopt", "--yes"), run("status")):
            assert (outcome.code, outcome.report["caps"]) == (3, {"box": [None] * 4})
            assert outcome.said("error") == {"unreachable"}
            assert outcome.report["budgets"][0]["load"] == 1027 + 4 * 1200 + 300 + 420
        assert writes() == []
