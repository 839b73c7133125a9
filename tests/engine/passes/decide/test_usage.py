"""Bad usage exits 1, never 2, and with `--output json` prints one object."""

import pytest

REAL = {"driver": {"type": "redfish", "url": "https://{node}.invalid"}}
CASES = {
    "an unknown option": (["plan", "--detailed-exitcode", "--ofline"], "usage", "--offline"),
    "a time with no zone": (["plan", "--at", "2027-01-05T15:00:00"], "usage", "zone"),
    "a plan file in no folder": (["plan", "--out", "/dev/null/plan.json"], "plan-file", "cannot write"),
    "apply with nobody to ask": (["apply"], "usage", "--yes"),
    "a branch of no repository": (["watch", "--branch", "main"], "usage", "--repo"),
    "a folder outside the repository": (["watch", "--repo", "site.git"], "usage", "relative"),
    "no interval": (["watch", "--interval", "0s"], "usage", "above zero"),
    "no port": (["watch", "--listen", "localhost"], "usage", "PORT"),
    "a webhook that is no URL": (["watch", "--webhook", "http://127.0.0.1:port/"], "usage", "URL"),
    "a webhook with no secret": (["watch", "--webhook", "http://127.0.0.1/"], "usage", "RECONCILER_WEBHOOK_SECRET"),
    "a pause of nothing": (["pause", "--reason", "x"], "empty-ledger", "--state"),
}


@pytest.mark.parametrize(("arguments", "code", "words"), CASES.values(), ids=CASES)
def test_bad_usage(site, arguments, code, words):
    site.edit()
    done = site.run(*arguments)
    assert (done.code, done.said(), done.report["format"]) == (1, {code}, 1) and words in done.stdout
    assert not site.state.exists()


def test_watch_does_not_start_with_nothing_that_it_could_enforce(site):
    assert site.run("watch").said() == {"empty-config"}
    site.edit(site.topology(**REAL))
    assert site.run("watch").said() == {"empty-ledger"}
    (signers := site.repo.work / "signers").touch()
    refused = site.run("watch", "--allowed-signers", signers)
    assert refused.code == 1 and "inside the repository" in refused.stdout
