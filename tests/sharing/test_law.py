"""Rounded shares add up to the Gaussian mechanism, plus noise that depends on nothing, rounded. Units are cells."""

import math
from functools import reduce

import mpmath
import numpy as np
import pytest
from scipy.stats import chisquare, norm

from fedmeta.privacy.randomness import SeededKeys
from fedmeta.privacy.shares import SharedGaussian
from fedmeta.privacy.tolerance import Tolerance

OFFSETS = [(0.0, 0.0), (0.5, 0.5), (0.25, -0.4), (0.0, 0.0, 0.0), (0.5, 0.1, -0.3), (0.5, 0.5, 0.5, 0.2, -0.1)]
"""Of each honest client's value from a cell's middle."""


def sum_of_rounded_shares(offsets, spread, reach):
    """The chances of the cells within `reach` of zero, in mpmath's precision."""
    wide = reach + math.ceil(15 * spread) + 1
    edges = [mpmath.mpf(cell) - 0.5 for cell in range(-wide, wide + 2)]
    shares = (np.diff([mpmath.ncdf(edge, offset, spread) for edge in edges]) for offset in offsets)
    middle = wide * len(offsets)
    return reduce(np.convolve, shares)[middle - reach : middle + reach + 1]


def gaussian_mechanism(offsets, spread, reach):
    """Of `sum + N(0, h spread^2)` plus h - 1 uniform cells, rounded. The rounding acts as one more of them.

    Each uniform is a central difference of an integral, so this takes h differences of the density's h-th integral.
    """
    clients, mean = len(offsets), mpmath.fsum(offsets)
    deviation = mpmath.sqrt(clients) * spread

    def integral(x):
        lower, value = mpmath.npdf(x), mpmath.ncdf(x)
        for order in range(1, clients):
            lower, value = value, (x * value + lower) / order
        return value * deviation ** (clients - 1)

    points = (mpmath.mpf(cell) - clients / 2 for cell in range(-reach, reach + clients + 1))
    return np.diff([integral((point - mean) / deviation) for point in points], clients)


def relative_error(offsets, spread):
    """The largest within six deviations."""
    reach = math.ceil(6 * spread * math.sqrt(len(offsets)))
    with mpmath.workdps(80):
        ratios = sum_of_rounded_shares(offsets, spread, reach) / gaussian_mechanism(offsets, spread, reach)
        return float(np.abs(ratios - 1).max())


@pytest.mark.parametrize("offsets", OFFSETS)
@pytest.mark.parametrize("spread", [1.0, 1.5, 2.5])
def test_the_two_laws_agree_to_within_the_stated_error_for_each_client(offsets, spread):
    assert relative_error(offsets, spread) < len(offsets) * math.exp(-((math.pi * spread) ** 2))


@pytest.mark.parametrize("spread", [1.0, 1.5, 2.5])
def test_two_clients_come_close_to_that_error(spread):
    assert relative_error((0.0, 0.0), spread) > math.exp(-((math.pi * spread) ** 2)) / 1000


def test_shares_of_a_fraction_of_a_cell_give_away_more_than_the_sum():
    assert relative_error((0.4, -0.4), 0.2) > 0.1
    even, uneven = (sum_of_rounded_shares(offsets, 0.2, 0)[0] for offsets in [(0.0, 0.0), (0.4, -0.4)])
    assert even > 1.5 * uneven


def mechanism(multiplier, honest=3):
    return SharedGaussian(1.0, 1.0, 1.0, multiplier, Tolerance(cohort=honest + 2, dropouts=1, colluders=1))


@pytest.mark.parametrize("honest", [2, 3, 1000])
def test_a_share_spans_enough_cells_for_the_stated_factor(honest):
    for shared in (mechanism(multiplier, honest) for multiplier in np.geomspace(0.01, 1e9, 200)):
        assert 16 <= shared.share_deviation / shared.grid < 32
    assert (math.pi * 16) ** 2 > 1000 + math.log(1e7 * 1e12), "for any cohort, and all the values of a run"


def fit(cells, law):
    """The chi-squared test's p-value. `law` is for the cells round zero, and each tail is one more class."""
    reach = len(law) // 2
    counts = np.bincount(np.clip(cells, -reach - 1, reach + 1) + reach + 1, minlength=len(law) + 2)
    return chisquare([*counts[1:-1], counts[0] + counts[-1]], np.append(law, 1 - law.sum()) * len(cells)).pvalue


@pytest.mark.parametrize(
    ("dtype", "multiplier", "whole_cells"),
    [
        (np.float32, 2.0, 0),
        (np.float32, 2.0, -1_000),
        pytest.param(np.float32, 2.0**-12, 2**20, id="float32, widened for a fine grid"),
        (np.float64, 2.0, 0),
        pytest.param(np.float64, 2.0, 2**30 - 5, id="the sum wraps"),
        pytest.param(np.float64, 2.0, 2**31 - 5, id="some shares wrap"),
        pytest.param(np.float64, 2.0, -(2**40) - 7, id="every share wraps"),
    ],
)
def test_real_shares_and_their_sum_follow_the_law(dtype, multiplier, whole_cells):
    shared, offsets = mechanism(multiplier), (0.5, 0.25, -0.375)
    spread, shares = shared.share_deviation / shared.grid, []
    for client, offset in enumerate(offsets):
        total = np.full(400_000, (whole_cells + offset) * shared.grid, dtype)
        shares.append(shared.share(total, SeededKeys(0).stream(client)).numpy().view(np.uint32))

    def moves(cells, clients):
        return (cells - np.uint32(clients * whole_cells % 2**32)).view(np.int32)

    for share, offset in zip(shares, offsets, strict=True):
        law = np.diff(norm.cdf(np.arange(-60.5, 61), offset, spread))
        assert fit(moves(share, 1), law) > 1e-3

    def law_of_sum(offsets, spread):
        with mpmath.workdps(30):
            return gaussian_mechanism(offsets, spread, 100).astype(float)

    total = moves(reduce(np.add, shares), 3)
    assert fit(total, law_of_sum(offsets, spread)) > 1e-3
    assert fit(total, law_of_sum(offsets, 1.02 * spread)) < 1e-6
    assert fit(total, law_of_sum((1.0, 0.5, -0.375), spread)) < 1e-6


def test_float32_and_float64_give_the_same_cells():
    values = np.random.default_rng(0).normal(0, 30, 100_000).astype(np.float32)
    narrow, wide = (mechanism(2.0).share(values.astype(each), SeededKeys(0).stream()) for each in "fd")
    assert narrow.equal(wide)
