"""Seeded sequences of edits, faults, kills and emergencies. RECONCILER_TEST_SEQUENCES=10000 plays more."""

import os
from collections import Counter

import pytest

from tests.support.sequences.play import play

BATCH = 16
SEQUENCES = int(os.environ.get("RECONCILER_TEST_SEQUENCES", "192"))


@pytest.mark.parametrize("first", range(0, SEQUENCES, BATCH))
def test_no_write_breaks_a_budget_no_verdict_is_a_guess_and_every_sequence_converges(tmp_path, first):
    totals = sum((play(seed, tmp_path / str(seed)) for seed in range(first, first + BATCH)), Counter())
    assert totals["writes"] > 5 * BATCH and totals["raises"] and totals["verdict compliant"]
