"""`plan --offline --base`, as a hosted runner runs it: with no state, no credentials and no way to a BMC."""

import socket

import pytest

SLOWER = {"ResourceGroup/a": {"members": "n[01-08]", "policyBundle": "mid"}}
TYPO = {"ResourceGroup/a": {"members": "n[01-08]", "priorty": 1}}
TOO_HIGH = {
    "Site/site": {"globalPolicyBundle": "huge"},
    "PolicyBundle/huge": {"limits": {"gpu": {"target": 900}}},
    "ResourceGroup/a": {"members": "n[01-08]"},
}


def denied(name, members):
    return {f"ResourceGroup/{name}": {"members": members, "tenant": "nobody"}}


def target(limit):
    return {"LoadTarget/cut": {"element": "feed", "limit": limit}}


def against_base(site, *more, **options):
    return site.run("plan", "--offline", "--base", "HEAD~1", *more, **options)


def test_it_shows_whose_power_a_change_takes_and_needs_nothing(site):
    with socket.create_server(("127.0.0.1", 0)) as bmc:
        url = f"http://127.0.0.1:{bmc.getsockname()[1]}/{{node}}"
        full = site.topology("n[01-33]", "213.8kW", driver={"type": "redfish", "url": url, "credentials": "bmc"})
        site.commit(full, site.group("a", "n[01-08]", priority=9))
        site.commit(full, site.group("a", "n[01-08]", priority=9), site.group("new", "n33"))
        done = against_base(site, "--detailed-exitcode")
        comment = against_base(site, output="markdown").stdout
        bmc.setblocking(False)
        with pytest.raises(BlockingIOError):
            bmc.accept()
    assert done.code == 2 and not site.state.exists()
    assert [(change["op"], change["name"]) for change in done.report["changes"]] == [("create", "new")]
    assert {(action["verb"], action["group"]) for action in done.report["actions"]} == {
        ("steal", "a"),
        ("apply", "new"),
    }
    assert done.report["budgets"][0]["loadBefore"] == 213_800
    assert comment.startswith("**Plan: ") and "steal" in comment and "new" in comment


CASES = {
    "nothing changed": ([], [], 0, set()),
    "an ordinary change": ([], [SLOWER], 2, set()),
    "a new denial": ([], [denied("a", "n[01-08]")], 3, {"denied"}),
    "an old denial": ([denied("d", "n[25-32]")], [denied("d", "n[25-32]"), SLOWER], 2, set()),
    "an old denial and no change": ([denied("d", "n[25-32]")], [denied("d", "n[25-32]")], 0, set()),
    "a new denial beside an old": ([denied("d", "n32")], [denied("d", "n32"), denied("a", "n01")], 3, {"denied"}),
    "a new breach": ([], [target("50kW")], 3, {"not-compliant"}),
    "an old breach": ([target("50kW")], [target("60kW")], 2, set()),
    "a breach made worse": ([target("60kW")], [target("50kW")], 3, {"not-compliant"}),
    "a new typo": ([], [TYPO], 1, {"unknown-key"}),
    "a typo mended": ([TYPO], [], 2, set()),
    "a base that only a plan finds wrong": ([TOO_HIGH], [], 2, set()),
}


@pytest.mark.parametrize(("base", "head", "code", "errors"), CASES.values(), ids=CASES)
def test_it_fails_only_for_problems_that_the_base_does_not_have(site, base, head, code, errors):
    site.commit(*base)
    site.commit(*head)
    done = against_base(site, "--detailed-exitcode")
    assert (done.code, done.said("error")) == (code, errors)


def test_the_change_may_be_the_one_that_adds_the_config(site):
    site.repo.commit(push=False)
    site.commit()
    done = against_base(site)
    assert (done.code, done.said("warning"), len(done.report["groups"])) == (0, {"base-invalid"}, 4)
    assert site.run("plan", "--offline", "--base", "nowhere").said() == {"unknown-revision"}


def test_on_github_errors_are_annotations_on_their_lines(site):
    site.commit()
    site.commit(TYPO)
    line = (site.repo.config / "site.yaml").read_text().splitlines().index('  "priorty": 1') + 1
    done = against_base(site, output="markdown", env={"GITHUB_ACTIONS": "true"})
    assert done.code == 1 and "priorty" in done.stdout and "::error" not in done.stdout
    assert f"::error file=config/site.yaml,line={line}" in done.stderr
    assert "::error" not in against_base(site, output="markdown").stderr
