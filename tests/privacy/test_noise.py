import numpy as np
import pytest
from scipy import stats

from fedmeta.privacy.noise import add_gaussian
from fedmeta.privacy.randomness import SeededKeys
from tests.privacy.reference import assert_deviation, assert_uncorrelated


def noise(count, deviation=1.0, seed=0):
    values = np.zeros(count, np.float32)
    add_gaussian(values, deviation, SeededKeys(seed).stream())
    return values


@pytest.mark.parametrize("centre", [0.0, 0.02, -1e5 - 0.03125])
def test_each_cell_has_the_chance_that_a_real_gaussian_gives_it(centre):
    values = np.full(2_000_000, centre, np.float32)
    add_gaussian(values, 1.0, SeededKeys(0).stream())
    edges = round(centre) + np.array([-np.inf, *(np.arange(-64, 64) + 0.5) / 16, np.inf])
    counts = np.histogram(values.astype(np.float64), edges)[0]

    def fit(mean, deviation):
        return stats.chisquare(counts, len(values) * np.diff(stats.norm.cdf(edges, mean, deviation))).pvalue

    assert fit(centre, 1) > 1e-3 > 1e-6 > max(fit(centre, 1.01), fit(centre + 0.015, 1))


@pytest.mark.parametrize("deviation", [1e-11, 0.3, 1e18])
def test_noise_has_the_deviation_asked_for(deviation):
    assert_deviation(noise(50_000, deviation), deviation)


@pytest.mark.parametrize("feature", [np.positive, np.square])
def test_values_are_independent_at_every_lag(feature):
    values = feature(noise(2**18).astype(np.float64))
    power = np.abs(np.fft.rfft(values - values.mean())) ** 2
    autocovariance = np.fft.irfft(power)
    assert np.abs(autocovariance[1 : 2**17] / autocovariance[0]).max() < 5.5 / 2**9


def test_successive_draws_from_one_stream_are_independent():
    stream, draws = SeededKeys(0).stream(), np.zeros((3, 10_001), np.float32)
    for draw in draws:
        add_gaussian(draw, 1.0, stream)
    assert_uncorrelated(*draws)


@pytest.mark.parametrize("count", [0, 1, 2, 3, 17, 65_535, 65_536, 65_537, 131_075])
def test_every_value_is_noised_at_any_length_and_none_beyond(count):
    values = np.full(count + 2, 0.01, np.float32)
    add_gaussian(values[1:-1], 1.0, SeededKeys(0).stream())
    assert np.array_equal(np.flatnonzero(values != np.float32(0.01)), np.arange(1, count + 1))


def test_a_single_value_gets_the_full_deviation():
    stream, values = SeededKeys(0).stream(), np.zeros((15_000, 1), np.float32)
    for value in values:
        add_gaussian(value, 2.0, stream)
    assert_deviation(values, 2.0)


def test_the_scale_applies_to_signal_and_noise_alike():
    values = np.arange(101, dtype=np.float32)
    add_gaussian(values, 2.0, SeededKeys(0).stream(), scale=0.25)
    np.testing.assert_allclose(values, (np.arange(101) + 2 * noise(101)) / 4, atol=1e-5)


@pytest.mark.parametrize("count", [1, 2, 101, 70_001])
def test_a_result_that_is_added_onto_another_array_is_the_same_and_leaves_zeros(count):
    values, onto = np.random.default_rng(0).standard_normal((2, count), np.float32)
    released = values.copy()
    add_gaussian(released, 2.0, SeededKeys(0).stream(), scale=-0.3)
    expected = onto + released
    add_gaussian(values, 2.0, SeededKeys(0).stream(), scale=-0.3, onto=onto)
    assert onto.tobytes() == expected.tobytes()
    assert not values.any()
