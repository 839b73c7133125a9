"""Two hundred seeded sequences of edits, faults and kills. RECONCILER_TEST_SEQUENCES=2000 plays more."""

import os

import pytest

from tests.support.fleet_sequences import play

BATCH = 20
SEQUENCES = int(os.environ.get("RECONCILER_TEST_SEQUENCES", "200"))


@pytest.mark.parametrize("first", range(0, SEQUENCES, BATCH))
def test_no_write_breaks_a_budget_and_every_sequence_converges(tmp_path, first):
    writes, kills = zip(*(play(seed, tmp_path / str(seed)) for seed in range(first, first + BATCH)), strict=True)
    assert sum(writes) > 5 * BATCH and sum(kills) > 0
