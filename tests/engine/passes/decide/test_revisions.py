"""`--ref`, what a pass records of its commit, and the refusal of older ones."""

SLOWER = {"ResourceGroup/a": {"members": "n[01-08]", "policyBundle": "mid"}}


def test_a_ref_is_read_without_touching_the_work_tree(site):
    def files():
        found = (path for path in site.repo.work.rglob("*") if path.is_file())
        return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in found}

    first, _ = site.commit(SLOWER), site.commit()
    site.repo.edit("not: [valid")
    before = files()
    for report in (site.run("plan", "--ref", "HEAD~1").report, site.apply("--ref", first).report):
        assert (report["revision"], report["dirty"], report["caps"]["n01"]) == (first, False, [500] * 8)
    assert files() == before
    assert site.run("plan", "--ref", "nowhere").said() == {"unknown-revision"}


def test_every_pass_records_its_commit_and_whether_the_tree_was_dirty(site):
    first = site.commit()
    site.apply()
    site.edit(SLOWER)
    site.apply()
    second = site.commit(SLOWER)
    site.apply()
    site.apply()
    passes = site.run("history").report["passes"]
    assert [(found["revision"], found["dirty"]) for found in passes] == [(second, False), (first, True), (first, False)]


def test_a_lagging_runner_cannot_undo_a_newer_commit_unless_it_asks_to(site):
    older, newer = site.commit(), site.commit(SLOWER)
    site.apply()
    site.repo.git("checkout", "--quiet", older)
    for refused in (site.apply(), site.apply("--ref", older), site.apply("--dry-run")):
        assert (refused.code, refused.said("error")) == (1, {"older-revision"})
        assert newer[:12] in refused.stdout and "--allow-older" in refused.stdout
    assert site.caps()["n01"] == [500] * 8
    assert site.apply("--allow-older").report["caps"]["n01"] == [700] * 8


def test_a_commit_that_changed_no_document_still_counts_as_applied(site):
    older = site.commit()
    site.apply()
    site.commit(SLOWER)
    site.commit()
    site.apply()
    assert site.apply("--ref", "HEAD~1").said("error") == site.apply("--ref", older).said("error") == {"older-revision"}
