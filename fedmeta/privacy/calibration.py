"""From the user's budgets to the mechanisms that keep them."""

import math
from dataclasses import dataclass

from fedmeta.errors import InputError
from fedmeta.privacy.accounting import calibrate
from fedmeta.privacy.event import remaining_multiplier
from fedmeta.privacy.mechanisms import (
    AdaptiveClip,
    Calibration,
    CohortGaussian,
    LocalGaussian,
    SampledGaussian,
    Sampling,
)
from fedmeta.privacy.selection import SparseGaussian
from fedmeta.privacy.settings import AdaFestSettings, GlobalSettings, MechanismSettings, PrivacySettings

# Votes with this much more noise than the merged event leave the updates at most 2.4 times its noise.
_LEAST_VOTE_MARGIN = 1.1
# Keeps floating-point rounding from merging two multipliers to less than was calibrated.
_SPLIT_MARGIN = 1 + 1e-9


@dataclass(frozen=True)
class Workload:
    """The public numbers that say how often a client's records are read."""

    steps: int
    batch_size: int
    participations: int
    round_rates: bool = False
    """Round each rate to a power of the square root of 2, so that many sizes share few calibrations."""
    adafest: AdaFestSettings | None = None
    clients_per_record: int = 1
    highest_rate: float | None = None
    """Among the clients that share records. All get its noise, so its event bounds any mixture of theirs."""

    def sampling(self, nominal_records: int) -> Sampling:
        rate = min(1.0, self.batch_size / nominal_records)
        if self.round_rates:
            rate = 2.0 ** (round(2 * math.log2(rate)) / 2)
        return Sampling(rate, rate * nominal_records)


def calibrate_client(settings: PrivacySettings, workload: Workload, nominal_records: int) -> Calibration:
    """The calibration whose noise keeps the task-global and local budgets over all participations."""
    batches = workload.sampling(nominal_records)
    if "task_global" in settings.protect:
        releases = workload.steps * workload.participations * workload.clients_per_record
        multiplier = _multiplier(settings.task_global, max(batches.rate, workload.highest_rate or 0), releases)
        batches = _record_mechanism(batches, settings.task_global.clip, multiplier, workload.adafest)
    local = None
    if "local" in settings.protect:
        local = LocalGaussian(settings.local.clip, _multiplier(settings.local, 1.0, workload.participations))
    return Calibration(workload.steps, batches, local)


def _record_mechanism(
    batches: Sampling, clip: float, merged: float, adafest: AdaFestSettings | None
) -> SampledGaussian:
    if adafest is None:
        return SampledGaussian(batches.rate, batches.divisor, clip, merged)
    multiplier = merged * math.hypot(1, 1 / adafest.noise_ratio) * _SPLIT_MARGIN
    counts = (adafest.count_clip, multiplier * adafest.noise_ratio, adafest.threshold)
    return SparseGaussian(batches.rate, batches.divisor, clip, multiplier, *counts)


def calibrate_server(
    settings: GlobalSettings, roster_size: int, cohort: int, rounds: int, *, secret_cohorts: bool = True
) -> CohortGaussian:
    """The mechanism that keeps the global budget over all rounds. Only secret cohorts earn credit for sampling."""
    rate = min(1.0, cohort / roster_size)
    expected_cohort = rate * roster_size
    merged = _multiplier(settings, rate if secret_cohorts else 1.0, rounds)
    if settings.adaptive is None:
        return CohortGaussian(rate, expected_cohort, settings.clip, merged, None, secret_cohorts)
    adaptive = AdaptiveClip(settings.adaptive.quantile, settings.adaptive.vote_noise or expected_cohort / 20)
    if adaptive.noise_multiplier < _LEAST_VOTE_MARGIN * merged:
        raise InputError(
            f"a cohort of {expected_cohort:g} is too small for adaptive clipping: votes with noise "
            f"{adaptive.vote_deviation:g} would use up the global budget. Raise server.cohort, set "
            f"privacy.global.adaptive.vote_noise above {_LEAST_VOTE_MARGIN * merged / 2:.3g}, or clip at a fixed bound"
        )
    multiplier = remaining_multiplier(merged, adaptive.noise_multiplier) * _SPLIT_MARGIN
    return CohortGaussian(rate, expected_cohort, settings.clip, multiplier, adaptive, secret_cohorts)


def _multiplier(settings: MechanismSettings, rate: float, compositions: int) -> float:
    if settings.noise_multiplier is not None:
        return settings.noise_multiplier
    assert settings.epsilon is not None
    return calibrate(settings.epsilon, settings.delta, rate, compositions)
