import itertools

import numpy as np
import pytest
from scipy import stats

from fedmeta.privacy.noise import add_box_muller, add_gaussian
from fedmeta.privacy.randomness import SeededKeys
from tests.privacy.reference import assert_deviation, assert_uncorrelated

LOWEST, HIGHEST = -(2**31), 2**31 - 1


def noise(count, deviation=1.0, seed=0):
    values = np.zeros(count, np.float32)
    add_gaussian(values, deviation, SeededKeys(seed).stream())
    return values


def transformed(bits):
    normals = np.zeros(2 * bits.shape[1], np.float32)
    add_box_muller(np.ascontiguousarray(bits, np.int32), normals, 1.0, 1.0, None)
    return normals.reshape(2, -1)


def closed_form(bits):
    coarse, turn, fine = bits.astype(np.int64)
    uniform = ((coarse & HIGHEST) * 2.0**31 + (fine & HIGHEST) + 0.5) * 2.0**-62
    angle = (turn - LOWEST) * 2.0**-32 * np.pi / 2
    return np.where([coarse < 0, turn % 2 == 1], -1, 1) * np.sqrt(-2 * np.log(uniform)) * [np.cos(angle), np.sin(angle)]


def test_box_muller_matches_the_closed_form_at_every_radius():
    random = np.random.default_rng(0)
    bits = random.integers(LOWEST, HIGHEST, (3, 100_001))
    bits[::2, 50_000:] >>= random.integers(0, 32, (2, 50_001))
    expected = closed_form(bits)
    # float32 holds the uniform to 6e-8, and so the squared radius to about as much.
    tolerance = 3e-6 + 2e-7 / np.hypot(*expected).clip(min=5e-4)
    assert (np.abs(transformed(bits) - expected) <= tolerance).all()


def test_without_a_third_row_of_bits_the_fine_words_have_their_middle_value():
    bits = np.random.default_rng(0).integers(LOWEST, HIGHEST, (3, 1001))
    bits[0] >>= 18
    bits[2] = 2**30
    assert np.array_equal(transformed(bits[:2]), transformed(bits))


def test_extreme_bits_give_finite_tails_beyond_nine_deviations_on_both_sides():
    normals = transformed(np.array(list(itertools.product([LOWEST, -1, 0, HIGHEST - 1, HIGHEST], repeat=3))).T)
    assert np.isfinite(normals).all()
    assert (normals.max(1) > 9).all()
    assert (normals.min(1) < -9).all()


def test_noise_is_normal_in_its_body_and_its_tails():
    values = noise(2_000_000)
    assert stats.kstest(values[:300_000], "norm").pvalue > 1e-3
    assert stats.kstest(values[:300_000] * 1.05, "norm").pvalue < 1e-6
    for bound in (2, 3, 4):
        assert stats.binomtest((np.abs(values) > bound).sum(), len(values), 2 * stats.norm.sf(bound)).pvalue > 1e-3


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
    values = np.zeros(count + 2, np.float32)
    add_gaussian(values[1:-1], 1.0, SeededKeys(0).stream())
    assert np.array_equal(np.flatnonzero(values), np.arange(1, count + 1))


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
    expected = onto + (values + 2 * noise(count)) / -4
    add_gaussian(values, 2.0, SeededKeys(0).stream(), scale=-0.25, onto=onto)
    np.testing.assert_allclose(onto, expected, atol=2e-6)
    assert not values.any()


def test_the_stream_is_asked_for_more_bits_when_a_draw_reaches_the_tail():
    class Zeros:
        def fill(self, array):
            array[:] = 0

    values = np.zeros(2, np.float32)
    add_gaussian(values, 1.0, Zeros())
    assert np.hypot(*values) > 9
