"""The page on the Python interface is true: its example prints what it shows, and the names that it lists exist."""

import re
import subprocess
import sys
from pkgutil import resolve_name

from tests.support.command import environment
from tests.support.needs import ROOT

PAGE = (ROOT / "docs/reference/python.md").read_text()


def test_the_example_prints_what_is_shown():
    code, shown = re.findall(r"^```(?:python|text)\n(.*?)^```$", PAGE, re.M | re.S)
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT, env=environment(), capture_output=True, text=True)
    assert (done.stdout, done.stderr) == (shown, "")


def test_a_drivers_author_finds_every_name_that_is_listed():
    section = PAGE.partition("## For a driver's author")[2].partition("\n## ")[0]
    rows = re.findall(r"^\| `([\w.]+)` \| (.*)", section, re.M)
    assert rows
    for module, text in rows:
        names = set(re.findall(r"`([A-Z]\w+)`", text))
        assert names - set(dir(resolve_name(f"reconciler.{module}"))) == set(), module
