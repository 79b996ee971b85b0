"""From the attacker's views to a lower bound on epsilon."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import brentq
from scipy.stats import beta

from fedmeta.privacy.accounting import account
from fedmeta.privacy.detection import best_detection
from fedmeta.privacy.event import Event
from fedmeta.studies.auditing.game import View

CONFIDENCE = 0.95
_THRESHOLD_QUANTILES = 1 - np.geomspace(0.7, 1e-3, 24)

Numbers = NDArray[np.float64]
Statistic = Callable[[Sequence[View]], Numbers]


class Worlds(NamedTuple):
    absent: Sequence[View]
    present: Sequence[View]


class Rates(NamedTuple):
    """For each test, confidence limits on the side that understates the attack."""

    false_alarms: Numbers
    detections: Numbers


class Attack(NamedTuple):
    """Says "present" when the statistic is above the threshold."""

    statistic: Statistic
    threshold: float


class Bounds(NamedTuple):
    fitted: float
    """Epsilon of the whole run at the largest noise multiplier that the attack leaves possible."""
    assumption_free: float
    false_alarms: float
    detections: float


def choose_attack(worlds: Worlds, played: Event, delta: float) -> Attack:
    """The statistic and threshold that do best on these trials, which must not be used to score it."""
    attacks, rates = [], []
    for statistic in (_likelihood_ratio(played), _linear_discriminant(worlds)):
        absent, present = statistic(worlds.absent), statistic(worlds.present)
        # The last threshold suits worlds that do not overlap at all.
        gap = (absent.max() + present[present >= absent.max()].min(initial=present.max())) / 2
        thresholds = np.append(np.quantile(absent, _THRESHOLD_QUANTILES), gap)
        attacks += [Attack(statistic, threshold) for threshold in thresholds]
        rates.append(_rates(absent, present, thresholds))
    joined = Rates(*(np.concatenate(column) for column in zip(*rates, strict=True)))
    multiplier = _largest_multiplier(joined, played, delta)
    if played.sample_rate == 1 and multiplier > played.noise_multiplier:
        # Against a sound mechanism the midpoint is best, and a rival that leads by luck would weaken the bound.
        midpoint = Attack(_likelihood_ratio(played), 0.0)
        observed = Rates(*((midpoint.statistic(views) > 0).mean(keepdims=True) for views in worlds))
        if _excess(observed, played, delta, multiplier)[0] >= 0:
            return midpoint
    return attacks[int(_excess(joined, played, delta, multiplier).argmax())]


def advantage(attack: Attack, worlds: Worlds) -> float:
    """Detections less false alarms."""
    absent, present = (float((attack.statistic(views) > attack.threshold).mean()) for views in worlds)
    return present - absent


def score_attack(attack: Attack, worlds: Worlds, played: Event, claimed: Event, delta: float) -> Bounds:
    """Both bounds come from the same two confidence limits, so they hold together."""
    rates = _rates(attack.statistic(worlds.absent), attack.statistic(worlds.present), np.array([attack.threshold]))
    false_alarms, detections = float(rates.false_alarms[0]), float(rates.detections[0])
    ratios = ((detections - delta) / false_alarms, (1 - false_alarms - delta) / (1 - detections))
    assumption_free = math.log(max(1, *ratios))
    fitted = 0.0
    if detections > false_alarms:
        multiplier = _largest_multiplier(rates, played, delta)
        if _excess(rates, played, delta, multiplier)[0] >= 0:
            fitted = account(Event(multiplier, claimed.sample_rate, claimed.compositions), delta).epsilon
    return Bounds(max(fitted, assumption_free), assumption_free, false_alarms, detections)


def _rates(absent: Numbers, present: Numbers, thresholds: Numbers) -> Rates:
    """Clopper-Pearson limits, each with half of the chance of error."""

    def upper_limit(errors: NDArray[np.intp], trials: int) -> Numbers:
        limit = beta.ppf((1 + CONFIDENCE) / 2, errors + 1, np.maximum(trials - errors, 1))
        return np.where(errors < trials, limit, 1.0)

    alarms, misses = (absent > thresholds[:, None]).sum(1), (~(present > thresholds[:, None])).sum(1)
    return Rates(upper_limit(alarms, len(absent)), 1 - upper_limit(misses, len(present)))


def _excess(rates: Rates, played: Event, delta: float, multiplier: float) -> Numbers:
    """How far each test beats the best possible one against this much noise."""
    event = Event(multiplier, played.sample_rate, played.compositions)
    return rates.detections - best_detection(event, delta, rates.false_alarms)


def _largest_multiplier(rates: Rates, played: Event, delta: float) -> float:
    """Just above the largest noise that no test rules out, within a wide range around the claim."""

    def excess(log_multiplier: float) -> float:
        return float(_excess(rates, played, delta, math.exp(log_multiplier)).max())

    claimed = math.log(played.noise_multiplier)
    low, high = min(claimed - 1, math.log(0.1)), claimed + 5
    if excess(low) >= 0:
        return math.exp(low)
    if excess(high) <= 0:
        return math.exp(high)
    return math.exp(brentq(excess, low, high, xtol=1e-3) + 2e-3)


def _likelihood_ratio(played: Event) -> Statistic:
    """The best statistic against the mechanism as it is claimed to be."""

    def statistic(views: Sequence[View]) -> Numbers:
        ratios = (np.array([view.aimed for view in views]) - 0.5) / played.noise_multiplier**2
        if played.sample_rate < 1:
            ratios = np.logaddexp(math.log1p(-played.sample_rate), math.log(played.sample_rate) + ratios)
        total: Numbers = ratios.sum(1)
        return total

    return statistic


def _linear_discriminant(worlds: Worlds) -> Statistic:
    """Learns what the claim does not foresee, such as releases whose noise cancels."""

    def features(views: Sequence[View]) -> Numbers:
        return np.array([view.aimed + view.other for view in views])

    absent, present = features(worlds.absent), features(worlds.present)
    spread = np.concatenate([absent, present]).std(0)
    scale = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 0)
    covariance = np.cov(absent * scale, rowvar=False) + 1e-3 * np.eye(len(scale))
    weights = scale * np.linalg.solve(covariance, (present.mean(0) - absent.mean(0)) * scale)
    return lambda views: features(views) @ weights
