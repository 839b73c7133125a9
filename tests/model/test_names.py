import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reconciler.model import names

SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=200)


@pytest.mark.parametrize(
    ("text", "expanded"),
    [
        ("node[001-002,009]", "node001 node002 node009"),
        ("n[9-10]", "n9 n10"),
        ("r[1-2]n[1,3].x", "r1n1.x r1n3.x r2n1.x r2n3.x"),
        ("n1, n[ 2 - 3 ],", "n1 n2 n3"),
        ("010", "010"),
    ],
)
def test_expand(text, expanded):
    assert names.expand([text]) == expanded.split()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("n[1-4", "brackets"),
        ("n[[1]]", "brackets"),
        ("n[a-c]", "numbers"),
        ("n[4-1]", "backwards"),
        (" , ", "expected a name"),
        ("n[1-999]x[1-999]", "at most"),
        ("x" * 254, "253"),
        ("a\nb", "printable"),
    ],
)
def test_refused(text, cause):
    with pytest.raises(ValueError, match=cause):
        names.expand([text])


@SEEDED
@given(st.sets(st.text("ab-0019", min_size=1, max_size=4), min_size=1, max_size=30))
def test_folded_names_expand_to_themselves(some):
    assert sorted(names.expand([names.fold(some)])) == sorted(some)


@SEEDED
@given(
    st.lists(st.sampled_from(["n", "[", "]", "1", "09", "-", ",", " ", "[1-3]", "[7,9-11]"]), max_size=6).map("".join)
)
def test_any_text_is_refused_or_gives_as_many_valid_names_as_counted(text):
    try:
        expanded = names.expand([text])
    except ValueError:
        return
    assert [names.check_name(name) for name in expanded] == expanded
    assert names.count(text) == (len(expanded) if "[" in text else 0)


def test_folding_and_hints():
    assert names.fold(["n3", "n1", "n2", "n07", "x"]) == "n[1-3,07],x"
    assert names.fold_numbers([7, 0, 1, 2]) == "0-2,7"
    assert (names.nearest("maxp", ["MaxP", "MaxQ"]), names.nearest("zzz", ["MaxP"])) == ("MaxP", None)
