"""The answer of `capacity`, at sizes and with names that the command's own tests do not reach."""

import pytest
from markdown_it import MarkdownIt

from reconciler.model.diagnostics import info
from reconciler.model.reports.capacity import Capacity, CapacityOption, GroupCost, StoppingBudget
from reconciler.render.markdown.capacity import capacity_markdown
from reconciler.render.markdown.comment import LIMIT
from reconciler.render.text.capacity import capacity_text
from tests.support.planning.plans import NOW


def answer(text="x", nodes=2, spare=100, many=1):
    stops = (StoppingBudget(text, "element", 20_000, text, spare, 6600),) * many
    costs = (GroupCost(text, 5, 5600, 4000, 1, 0.9),) * many
    options = (
        CapacityOption(name, nodes, 8 * nodes, 700, 6600, 1, stops, costs) for name in ("free", "request", "floor")
    )
    return Capacity((text,), text, text, NOW, None, tuple(options), (info("idle", text),))


def test_a_budget_that_is_over_already_says_so():
    lines = capacity_text(answer(nodes=0, spare=-400), colour=False).splitlines()
    assert lines[0] == "No more x nodes fit under x, even at their floor."
    assert "    x is already 400 W over its limit of 20,000 W (set by x)" in lines


def test_a_huge_site_gives_a_short_answer():
    huge = answer(many=3000)
    lines = capacity_text(huge, colour=False).splitlines()
    assert len(lines) < 80
    assert "    and 2,996 more budgets; --output json lists them" in lines
    assert "    and 2,988 more groups; --output json lists them" in lines
    markdown = capacity_markdown(huge)
    assert len(markdown.encode()) <= LIMIT
    assert "- At their floor: `x` has 100 W left" in markdown


@pytest.mark.parametrize("text", ["a|b\\|c", "<img src=x>[b](c)", "a\n\n# b\r\n- c\x1b[2J\u202e", "**a** `b"])
def test_users_text_stays_text(text):
    def shape(capacity):
        blocks = MarkdownIt("commonmark").enable("table").parse(capacity_markdown(capacity))
        kinds = (token.type for block in blocks for token in (block, *(block.children or ())))
        return [kind for kind in kinds if kind not in ("text", "code_inline")]

    assert shape(answer(text)) == shape(answer())
    lines = capacity_text(answer(text), colour=False).split("\n")
    assert all(line.isprintable() for line in lines)
    assert len(lines) == len(capacity_text(answer(), colour=False).split("\n"))
