import numpy as np
import pytest
from scipy.stats import binomtest, norm

from fedmeta.privacy.randomness import SeededKeys
from fedmeta.privacy.selection import SparseGaussian

NO_RECORDS = np.zeros((0, 3), np.int64)


def selections(lookups, rows, trials, *, clip=1.0, multiplier=1.0, threshold=1.0):
    """[trials, rows]: whether each row was kept."""
    mechanism, stream = SparseGaussian(1.0, 1.0, 0.1, 7.0, clip, multiplier, threshold), SeededKeys(0).stream()
    kept = np.zeros((trials, rows), bool)
    for trial in kept:
        chosen = mechanism.select(np.array(lookups), rows, stream)
        assert (np.diff(chosen) > 0).all()
        trial[chosen] = True
    return kept


def has_rate(outcomes, rate):
    return binomtest(int(outcomes.sum()), outcomes.size, rate).pvalue > 1e-3


def test_of_three_rows_the_untouched_pass_independently_at_the_rate_of_noise_alone():
    kept, chance = selections([[1, -1]], 3, 3000, multiplier=2.0), norm.sf(1)
    assert has_rate(kept[:, 1], norm.sf(1 - 1 / 2))
    assert has_rate(kept[:, 0], chance)
    assert has_rate(kept[:, 2], chance)
    assert has_rate(kept[:, 0] & kept[:, 2], chance**2)
    assert has_rate(kept[:, 0] & kept[:, 1], chance * norm.sf(1 - 1 / 2))


@pytest.mark.parametrize("threshold", [0.0, 1.0, 3.0])
def test_an_empty_batch_keeps_rows_at_that_rate_to_the_end_of_the_table(threshold):
    for half in np.split(selections(NO_RECORDS, 1_000_000, 2, threshold=threshold), 2, axis=1):
        assert has_rate(half, norm.sf(threshold))
        assert not has_rate(half, norm.sf(1.05 * threshold + 0.01))


@pytest.mark.parametrize(("clip", "count"), [(0.5, 0.005), (30.0, 0.3), (120.0, 1.0)])
def test_a_records_counts_are_clipped_together_and_noised_in_proportion_to_the_clip(clip, count):
    rows = np.arange(10_000)
    # Each row is read twice, by each of two records.
    kept = selections([[*rows, -1, *rows]] * 2, len(rows), 3, clip=clip, multiplier=0.01, threshold=1.5)
    assert has_rate(kept, norm.sf(1.5 - 2 * count / (0.01 * clip)))
    assert not has_rate(kept, norm.sf(1.5 - 2 * count / (0.0105 * clip)))


def test_the_cost_of_a_selection_does_not_follow_the_table():
    mechanism = SparseGaussian(1.0, 1.0, 0.1, 1.0, 1.0, 0.01, 6.0)
    kept = mechanism.select(np.array([[5, 10**13 - 1]]), 10**13, SeededKeys(0).stream())
    assert {5, 10**13 - 1} <= set(kept)
    assert len(kept) == pytest.approx(10**13 * norm.sf(6), rel=0.04)
