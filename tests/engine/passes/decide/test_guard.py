"""The guard on large changes."""

import shutil

import pytest

LATER = "2100-01-01T00:00:00Z"


def without(*groups):
    return {f"ResourceGroup/{name}": None for name in groups}


def guard(**fields):
    return {"Site/site": {"guard": fields}}


def everyone_at(watts):
    return {"PolicyBundle/flex": {"limits": {"gpu": {"target": watts}}, "dpm": {"strategy": "proportional"}}}


def cut(limit):
    return {"LoadTarget/cut": {"element": "feed", "limit": limit}}


CASES = {
    "exactly a quarter": (lambda site: [], lambda site: [everyone_at(525)], False),
    "just over a quarter": (lambda site: [], lambda site: [everyone_at(524)], True),
    "two groups deleted": (lambda site: [], lambda site: [without("a", "b")], True),
    "a limit that lost a digit": (lambda site: [], lambda site: [site.topology(limit="122kW")], True),
    "a quarter of the nodes removed": (lambda site: [], lambda site: [site.topology("n[01-24]"), without("d")], False),
    "half of the nodes removed": (lambda site: [], lambda site: [site.topology("n[01-16]"), without("c", "d")], True),
    "nodes left under no element": (lambda site: [], lambda site: [site.topology(parents=[])], True),
    "nodes marked offline": (lambda site: [], lambda site: [site.topology(offline=True)], True),
    "a large raise": (lambda site: [everyone_at(300)], lambda site: [], False),
    "a load target": (lambda site: [], lambda site: [cut("100kW")], False),
    "a load target and a small edit": (lambda site: [], lambda site: [cut("100kW"), everyone_at(690)], False),
    "a mild load target and a large edit": (lambda site: [], lambda site: [cut("210kW"), everyone_at(300)], True),
    "a site of 248 GPUs": (
        lambda site: [site.topology("n[01-31]"), without("d")],
        lambda site: [site.topology("n[01-31]"), without("a", "b", "c", "d")],
        False,
    ),
    "a stricter guard": (lambda site: [guard(percent=5)], lambda site: [guard(percent=5), everyone_at(650)], True),
    "a looser guard": (lambda site: [guard(percent=60)], lambda site: [guard(percent=60), everyone_at(300)], False),
    "a guard lifted by the same edit": (lambda site: [], lambda site: [guard(percent=100), everyone_at(300)], True),
}


@pytest.mark.parametrize(("before", "after", "trips"), CASES.values(), ids=CASES)
def test_what_trips_it(site, before, after, trips):
    site.edit(*before(site))
    assert site.apply().code == 0
    site.edit(*after(site))
    done = site.apply()
    assert (done.code, done.said("error")) == ((1, {"large-change"}) if trips else (0, set()))


def test_an_expiry_is_exempt_also_beside_an_edit(site):
    allocation = {"group": "lab", "resources": {"nvidia.com/gpu": {"h100": 192}}, "expiresAt": LATER}
    leased = without("b", "c") | site.group("a", "n[01-24]", tenant="lab") | {"Allocation/lab": allocation}
    site.edit(leased)
    assert site.apply().code == 0
    site.edit(leased, everyone_at(690))
    done = site.apply("--at", LATER)
    assert (done.code, done.said("error"), done.report["caps"]["n01"]) == (3, {"denied"}, [200] * 8)


def test_the_plan_still_prints_and_the_flag_passes_it(site):
    site.commit()
    site.apply()
    site.commit(without("a", "b"))
    for refused in (site.run("plan"), site.run("plan", "--offline", "--base", "HEAD~1"), site.apply()):
        assert (refused.code, len(refused.report["actions"]), refused.report["results"]) == (1, 16, {})
    for form in ("text", "markdown"):
        shown = site.run("plan", "--detailed-exitcode", output=form)
        assert shown.code == 1 and "release" in shown.stdout and "--allow-large-change" in shown.stderr
    assert site.caps()["n01"] == [700] * 8
    assert site.run("plan", "--allow-large-change").code == 0
    assert site.apply("--allow-large-change").report["caps"]["n01"] == [200] * 8


def test_an_empty_or_missing_folder_never_means_delete_everything(site):
    site.edit()
    site.apply()
    for empty in (lambda: site.repo.edit("# nothing\n"), lambda: shutil.rmtree(site.repo.config)):
        empty()
        refused = site.apply("--allow-large-change")
        assert (refused.code, refused.said()) == (1, {"empty-config"})
    site.repo.config.mkdir()
    site.edit()
    assert site.run("plan", "--detailed-exitcode").code == 0
