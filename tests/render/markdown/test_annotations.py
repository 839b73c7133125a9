import pytest

from reconciler.model.diagnostics import Origin, error, info, warning
from reconciler.render.markdown.annotations import annotations

ANNOTATIONS = {
    "in a folder": (error("c", "bad", Origin("a.yaml", 7)), "site/", "::error file=site/a.yaml,line=7,title=c::bad"),
    "at the root": (warning("c", "odd", Origin("a.yaml")), ".", "::warning file=a.yaml,title=c::odd"),
    "nowhere": (info("c", "fine"), "site", "::notice title=c::fine"),
    "hostile": (
        error("c", "5%\r\n::stop-commands::x\x1b", Origin("a,line=1::b\n.yaml", 2)),
        "",
        "::error file=a%2Cline=1%3A%3Ab%0A.yaml,line=2,title=c::5%25%0D%0A::stop-commands::x\\x1b",
    ),
}


@pytest.mark.parametrize(("diagnostic", "prefix", "line"), ANNOTATIONS.values(), ids=ANNOTATIONS)
def test_annotations(diagnostic, prefix, line):
    assert annotations([diagnostic], prefix) == line + "\n"
