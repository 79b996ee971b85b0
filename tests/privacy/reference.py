"""Privacy figures and statistical checks that owe nothing to fedmeta or dp-accounting."""

import math

import numpy as np
import pytest
from scipy import optimize, special, stats

# Poisson-sampled Gaussian at rate 0.25, multiplier 1 and delta 1e-3. The accounting tests check both with Opacus.
EPSILON_OF_4_STEPS = 2.508
EPSILON_OF_8_STEPS = 3.431


def tightly_above(epsilon):
    """At most 0.005 below the true epsilon, and at most 1% above."""
    low, high = epsilon - 0.005, epsilon * 1.01
    return pytest.approx((low + high) / 2, abs=(high - low) / 2)


def gaussian_delta(epsilon, multiplier):
    """Balle and Wang 2018, theorem 8."""
    near, far = (special.log_ndtr(side / (2 * multiplier) - epsilon * multiplier) for side in (1, -1))
    return math.exp(near) - math.exp(epsilon + far)


def gaussian_epsilon(multiplier, delta):
    return optimize.brentq(lambda epsilon: gaussian_delta(epsilon, multiplier) - delta, 0, 1e5, xtol=1e-12)


def sampled_gaussian_epsilon(multiplier, rate, delta):
    """One release with a record removed: sampling turns (e, d) into (log(1 + rate (exp(e) - 1)), rate d)."""
    unsampled = gaussian_epsilon(multiplier, delta / rate)
    return unsampled + math.log(rate + (1 - rate) * math.exp(-unsampled))


def has_deviation(sample, deviation):
    """A chi-squared test at level 1e-4, about a mean of zero."""
    sample = np.asarray(sample, np.float64).ravel()
    return 5e-5 < stats.chi2.cdf(np.square(sample / deviation).sum(), len(sample)) < 1 - 5e-5


def assert_deviation(sample, deviation):
    """Also shows that the sample is large enough to notice an error of 5%."""
    assert has_deviation(sample, deviation)
    assert not has_deviation(sample, deviation * 1.05)
    assert not has_deviation(sample, deviation * 0.95)


def assert_uncorrelated(*samples):
    correlations = np.corrcoef(samples)[np.triu_indices(len(samples), 1)]
    assert np.abs(correlations).max() < 4.5 / math.sqrt(len(samples[0]))
