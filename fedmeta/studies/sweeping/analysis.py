"""From the trials' scores to means, best rates, slopes and changes of winner."""

import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TypeVar

from scipy.stats import linregress

from fedmeta.scenario.sweep import Metric
from fedmeta.studies.sweeping.design import Setting
from fedmeta.studies.sweeping.trials import Outcome

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)


@dataclass(frozen=True)
class Estimate:
    value: float
    error: float | None
    """The standard error. None with too few points to tell."""


@dataclass(frozen=True)
class Mean:
    """One setting over its seeds. If any of them diverged, it has no score and ranks last."""

    setting: Setting
    trials: int
    diverged: int
    score: Estimate | None
    loss: Estimate | None


@dataclass(frozen=True)
class Slopes:
    """Least-squares slopes against epsilon, both axes logarithmic. None where there is no line to fit."""

    loss: Estimate | None
    rate: Estimate | None


@dataclass(frozen=True)
class Crossing:
    epsilon: float
    """Interpolated between the two epsilons of the grid that it lies between."""
    between: tuple[float, float]
    below: str
    above: str


class Analysis:
    def __init__(self, outcomes: Sequence[Outcome], metric: Metric) -> None:
        self._is_loss = metric.startswith("loss")
        by_setting = _grouped(outcomes, lambda each: each.trial.setting)
        self.means = [_mean(setting, alike) for setting, alike in by_setting.items()]
        self._by_rate = _grouped(self.means, lambda each: (each.setting.contender, each.setting.epsilon))
        self.best = [min(means, key=self._badness) for means in self._by_rate.values()]
        """For each contender and epsilon, the mean at the best rate."""
        self.best.sort(key=lambda each: each.setting.epsilon or 0)
        self.curves = _grouped(self.best, lambda each: each.setting.contender)
        by_epsilon = _grouped(self.best, lambda each: each.setting.epsilon)
        winners = (min(means, key=self._badness) for means in by_epsilon.values())
        self.winners = [each for each in winners if each.score is not None]
        """The best contender at each epsilon, in ascending order."""
        self.slopes = {contender: self._slopes(curve) for contender, curve in self.curves.items()}
        self.crossings = list(self._crossings())

    def tuned_rate(self, contender: str, epsilon: float | None) -> float | None:
        return min(self._by_rate[contender, epsilon], key=self._badness).setting.rate

    def edge_of(self, best: Mean) -> str | None:
        """The end of the tried rates that the best one lies at, if any."""
        rates = self._rates_beside(best)
        if best.score is None or len(rates) < 2:
            return None
        return {min(rates): "lowest", max(rates): "highest"}.get(best.setting.rate or 0)

    def _rates_beside(self, mean: Mean) -> list[float]:
        return [each.setting.rate or 0 for each in self._by_rate[mean.setting.contender, mean.setting.epsilon]]

    def _badness(self, mean: Mean) -> float:
        if mean.score is None:
            return math.inf
        return mean.score.value if self._is_loss else -mean.score.value

    def _slopes(self, curve: Sequence[Mean]) -> Slopes:
        losses = [(each.setting.epsilon, each.loss.value) for each in curve if each.loss]
        tuned = [each.setting for each in curve if each.score and len(self._rates_beside(each)) > 1]
        return Slopes(log_slope(losses), log_slope((each.epsilon, each.rate) for each in tuned))

    def _crossings(self) -> Iterator[Crossing]:
        at = {(each.setting.contender, each.setting.epsilon): each for each in self.best}
        for first, second in pairwise(each.setting for each in self.winners):
            low, high = first.epsilon, second.epsilon
            if first.contender == second.contender or low is None or high is None:
                continue
            scores = [self._badness(at[each.contender, epsilon]) for epsilon in (low, high) for each in (first, second)]
            if self._is_loss and min(scores) > 0:
                # Losses that follow power laws are straight lines here, so their crossing is exact.
                scores = [math.log(each) for each in scores]
            lead, lag = scores[1] - scores[0], scores[2] - scores[3]
            share = lead / (lead + lag) if 0 < lead + lag < math.inf else 0.5
            yield Crossing(low * (high / low) ** share, (low, high), first.contender, second.contender)


def log_slope(points: Iterable[tuple[float | None, float | None]]) -> Estimate | None:
    logs = [(math.log(x), math.log(y)) for x, y in points if x and y and y > 0]
    if len(logs) < 2:
        return None
    fit = linregress(*zip(*logs, strict=True))
    # scipy gives NaN for the error of a level line.
    error = float(fit.stderr) if math.isfinite(fit.stderr) else 0.0
    return Estimate(float(fit.slope), error if len(logs) > 2 else None)


def _mean(setting: Setting, outcomes: Sequence[Outcome]) -> Mean:
    scores, losses = [each.score for each in outcomes], [each.loss for each in outcomes]
    return Mean(setting, len(outcomes), scores.count(None), _estimate(scores), _estimate(losses))


def _estimate(values: Sequence[float | None]) -> Estimate | None:
    known = [each for each in values if each is not None]
    if len(known) < len(values):
        return None
    error = statistics.stdev(known) / math.sqrt(len(known)) if len(known) > 1 else None
    return Estimate(statistics.fmean(known), error)


def _grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)
