"""Epsilon from noise, and noise from epsilon. Every figure comes from dp-accounting."""

import math
from decimal import ROUND_CEILING, Context, Decimal
from functools import lru_cache

import dp_accounting
import numpy as np
from dp_accounting.pld.privacy_loss_distribution import PrivacyLossDistribution, from_gaussian_mechanism
from dp_accounting.rdp import RdpAccountant, compute_epsilon
from dp_accounting.rdp.rdp_privacy_accountant import compute_delta
from numpy.typing import NDArray
from scipy.optimize import brentq

from fedmeta.errors import InputError
from fedmeta.privacy.event import Event

# Limits on the PLD grid, of one release and of the composition. They bound time and memory.
_MOST_POINTS_PER_RELEASE = 40_000
_MOST_POINTS_PER_EPSILON = 100_000
# The rounding error of the PLD's FFT grows with the compositions, and must stay far below delta.
_SMALLEST_PLD_DELTA_PER_COMPOSITION = 1e-14
# Whole orders only: dp-accounting's series for the others often fails to converge, and logs it.
_RDP_ORDERS = (*range(2, 12), *(round(12 * 1.25**k) for k in range(24)))
# One release's divergence can round to zero or below, which dp-accounting takes for an epsilon of zero.
_RDP_ROUNDING_PER_COMPOSITION = 1e-14
_ROUND_UP = Context(prec=4, rounding=ROUND_CEILING)


class GaussianAccountant:
    """The epsilon of an event at one delta, and of any first part of its compositions.

    It uses the exact Gaussian formula at rate 1, and otherwise a pessimistic PLD. Where the PLD's grid
    has to be so coarse that RDP, or the formula with no credit for sampling, is tighter, it uses that.
    Each is an upper bound.
    """

    def __init__(self, event: Event, delta: float) -> None:
        self._event, self._delta = event, delta
        self._release: PrivacyLossDistribution | None = None
        self.name, self.epsilon = "gaussian", self._gaussian_epsilon(event.compositions)
        if event.noise_multiplier > 0 and event.sample_rate < 1:
            if (by_rdp := self._rdp_epsilon(event.compositions)) < self.epsilon:
                self.name, self.epsilon = "rdp", by_rdp
            if delta >= _SMALLEST_PLD_DELTA_PER_COMPOSITION * max(event.compositions, 100):
                self._tighten_with_pld()
        self._composed = lru_cache(maxsize=32)(self._compose)
        self._spent = {0: 0.0, event.compositions: self.epsilon}

    def epsilon_after(self, compositions: int) -> float:
        if compositions > self._event.compositions:
            raise ValueError(f"{compositions} compositions are more than {self._event} allows")
        if compositions not in self._spent:
            by_name = {"gaussian": self._gaussian_epsilon, "rdp": self._rdp_epsilon, "pld": self._pld_epsilon}
            self._spent[compositions] = min(self.epsilon, by_name[self.name](compositions))
        return self._spent[compositions]

    def deltas_at(self, epsilons: NDArray[np.float64]) -> NDArray[np.float64]:
        """For each of ascending epsilons, a delta with which the whole event satisfies it."""
        if self._release is not None:
            return np.asarray(self._release.self_compose(self._event.compositions).get_delta_for_epsilon(epsilons))
        divergences = self._divergences(self._event.compositions)
        return np.array([compute_delta(_RDP_ORDERS, divergences, epsilon)[0] for epsilon in epsilons])

    def _gaussian_epsilon(self, compositions: int) -> float:
        merged = self._event.noise_multiplier / math.sqrt(compositions)
        return float(dp_accounting.get_epsilon_gaussian(merged, self._delta))

    def _rdp_epsilon(self, compositions: int) -> float:
        return float(compute_epsilon(_RDP_ORDERS, self._divergences(compositions), self._delta)[0])

    def _divergences(self, compositions: int) -> NDArray[np.float64]:
        accountant = RdpAccountant(_RDP_ORDERS).compose(self._event.repeated(compositions).dp_event())
        return np.asarray(accountant.rdp + compositions * _RDP_ROUNDING_PER_COMPOSITION)

    def _pld_epsilon(self, compositions: int) -> float:
        return self._solve(self._composed(compositions))

    def _compose(self, compositions: int) -> PrivacyLossDistribution:
        """From powers of two, so that a further round costs one convolution, and a resumed run gets the same bits."""
        assert self._release is not None
        if rest := compositions & (compositions - 1):
            return self._composed(rest).compose(self._composed(compositions - rest))
        return self._release.self_compose(compositions)

    def _solve(self, composed: PrivacyLossDistribution) -> float:
        """The distribution's epsilon, or infinity if it is above the best so far.

        dp-accounting's own `get_epsilon_for_delta` overflows above an epsilon of 700.
        """

        def excess(epsilon: float) -> float:
            return float(composed.get_delta_for_epsilon(epsilon) - self._delta)

        if excess(0) <= 0:
            return 0.0
        if excess(self.epsilon) > 0:
            return math.inf
        return float(brentq(excess, 0, self.epsilon, xtol=1e-10) + 2e-10)

    def _tighten_with_pld(self) -> None:
        """Each epsilon suggests a grid, and each grid gives an epsilon: refine until they agree."""
        grid = math.inf
        while self.epsilon > 0 and (finer := self._grid_for(self.epsilon)) < grid / 1.5:
            grid = finer
            release = _release_distribution(self._event, grid)
            epsilon = self._solve(release.self_compose(self._event.compositions))
            if epsilon < math.inf:
                self.name, self.epsilon, self._release = "pld", epsilon, release

    def _grid_for(self, epsilon: float) -> float:
        # Rounding adds up to grid^2 / 4 to the variance of each release's privacy loss. Keep the total
        # near a thousandth of the variance that a Gaussian mechanism with this epsilon has.
        loss_deviation = 1 / dp_accounting.get_sigma_gaussian(epsilon, self._delta)
        wanted = min(loss_deviation / (15 * math.sqrt(self._event.compositions)), epsilon / 100, 0.05)
        return float(
            max(
                wanted,
                _loss_range(self._event) / _MOST_POINTS_PER_RELEASE,
                epsilon / _MOST_POINTS_PER_EPSILON,
            )
        )


def _release_distribution(event: Event, grid: float) -> PrivacyLossDistribution:
    """The pessimistic privacy loss distribution of one of the event's releases."""
    return from_gaussian_mechanism(
        event.noise_multiplier,
        sampling_prob=event.sample_rate,
        value_discretization_interval=grid,
        pessimistic_estimate=True,
    )


def _loss_range(event: Event) -> float:
    """The span of one release's privacy loss, for noise within ten deviations."""
    reach = (10 + 0.5 / event.noise_multiplier) / event.noise_multiplier
    rate = event.sample_rate
    highest = reach + math.log(rate + (1 - rate) * math.exp(-reach))
    return highest - math.log(1 - rate + rate * math.exp(-reach))


@lru_cache(maxsize=128)
def account(event: Event, delta: float) -> GaussianAccountant:
    return {"gaussian": GaussianAccountant}[event.kind](event, delta)


@lru_cache(maxsize=1024)
def calibrate(epsilon: float, delta: float, sample_rate: float, compositions: int) -> float:
    """The least noise multiplier, rounded up to four digits, whose accounted epsilon is within the budget."""

    def spent(multiplier: float) -> float:
        return account(Event(multiplier, sample_rate, compositions), delta).epsilon

    multiplier = dp_accounting.get_sigma_gaussian(epsilon, delta) * math.sqrt(compositions)
    if sample_rate < 1:
        ever_sampled = -math.expm1(compositions * math.log1p(-sample_rate))
        if ever_sampled <= delta * (1 + 1e-6):
            raise InputError(
                f"delta is {delta:g}; it must be below {ever_sampled:.3g}, the chance of ever being sampled, "
                "or the budget is kept with no noise at all"
            )

        def excess(log_multiplier: float) -> float:
            return math.log(max(spent(math.exp(log_multiplier)) / epsilon, 1e-3))

        # The central limit of the composition, where the search starts.
        low = high = -0.5 * math.log(math.log1p((multiplier * sample_rate) ** -2))
        while (above := excess(high)) > 0:
            low, high = high, high + _stride(above)
        while (below := excess(low)) <= 0:
            low, high = low - _stride(below), low
        multiplier = math.exp(brentq(excess, low, high, xtol=2e-5))
    rounded = _ROUND_UP.plus(Decimal(multiplier))
    while spent(float(rounded)) > epsilon:
        rounded = _ROUND_UP.next_plus(rounded)
    return float(rounded)


def _stride(log_excess: float) -> float:
    """How far to move the log of the multiplier. Epsilon falls about as its square, or more slowly."""
    return min(0.7, 0.05 + abs(log_excess) / 2)
