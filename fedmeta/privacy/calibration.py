"""From the user's budgets to the mechanisms that keep them."""

import math
from dataclasses import dataclass, replace

from fedmeta.errors import InputError
from fedmeta.privacy.accounting import calibrate
from fedmeta.privacy.client_noise import Calibration
from fedmeta.privacy.correlated import CorrelatedGaussian
from fedmeta.privacy.event import remaining_multiplier
from fedmeta.privacy.mechanisms import AdaptiveClip, CohortGaussian, LocalGaussian, SampledGaussian, Sampling
from fedmeta.privacy.selection import SparseGaussian
from fedmeta.privacy.settings import AdaFestSettings, GlobalSettings, MechanismSettings, PrivacySettings, Sharing
from fedmeta.privacy.shares import SharedGaussian
from fedmeta.privacy.toeplitz import IDENTITY, PUBLISHED, Turns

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
    sharing: Sharing | None = None

    @property
    def shares_gradients(self) -> bool:
        return self.sharing is not None and self.sharing.global_ is None

    def sampling(self, nominal_records: int) -> Sampling:
        # Each client relies on the others' shares, so all need the same noise, and so the same rate.
        size = self.sharing.nominal_records if self.sharing and self.shares_gradients else nominal_records
        rate = min(1.0, self.batch_size / size)
        if self.round_rates:
            rate = 2.0 ** (round(2 * math.log2(rate)) / 2)
        return Sampling(rate, rate * nominal_records)


def calibrate_client(settings: PrivacySettings, workload: Workload, nominal_records: int) -> Calibration:
    """The calibration whose noise keeps the task-global and local budgets over all participations."""
    batches, sharing = workload.sampling(nominal_records), workload.sharing
    if sharing is not None:
        _require_a_shareable_reply(settings, workload)
    if "task_global" in settings.protect:
        releases = workload.steps * workload.participations * workload.clients_per_record
        multiplier = _multiplier(settings.task_global, max(batches.rate, workload.highest_rate or 0), releases)
        batches = _record_mechanism(batches, settings.task_global.clip, multiplier, workload)
    local = shared_update = None
    if "local" in settings.protect:
        local = LocalGaussian(settings.local.clip, _multiplier(settings.local, 1.0, workload.participations))
    if sharing and sharing.global_:
        # The server sees who takes part, so sampling earns nothing, and the rounds without a client cost it nothing.
        multiplier = _multiplier(sharing.global_, 1.0, workload.participations)
        shared_update = SharedGaussian(1.0, 1.0, sharing.global_.clip, multiplier, sharing.tolerance)
    return Calibration(workload.steps, batches, local, shared_update=shared_update)


def _require_a_shareable_reply(settings: PrivacySettings, workload: Workload) -> None:
    """Here, since a site calibrates any plan that it is sent."""
    if "local" in settings.protect or (workload.shares_gradients and "task_global" not in settings.protect):
        raise InputError("secure aggregation shares task-global or global noise, and never local noise")
    if not workload.shares_gradients:
        return
    if workload.steps > 1:
        raise InputError(
            f"client.steps is {workload.steps}, and task-global noise can be shared for one step only: a second would "
            "react to a model that holds little noise. Take one step, or share the noise of the whole update with "
            'privacy.protect = ["global"]'
        )
    if workload.clients_per_record > 1:
        raise InputError(
            "data.max_clients_per_record lets one person be at several clients, who could then be in one sum, and "
            "privacy.secure_aggregation sizes its noise for one of them; leave it out, or set that bound to 1"
        )


def _record_mechanism(batches: Sampling, clip: float, merged: float, workload: Workload) -> SampledGaussian:
    if workload.sharing and workload.shares_gradients:
        return SharedGaussian(batches.rate, batches.divisor, clip, merged, workload.sharing.tolerance)
    if (adafest := workload.adafest) is None:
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


def calibrate_turns(settings: GlobalSettings, roster_size: int, cohort: int, turns: Turns) -> CorrelatedGaussian:
    """The mechanism that keeps the global budget for any client that keeps to these turns."""
    cohort, matrix = min(cohort, roster_size), PUBLISHED if settings.noise == "correlated" else IDENTITY
    mechanism = CorrelatedGaussian(
        rate=cohort / roster_size,
        divisor=cohort,
        clip=settings.clip,
        noise_multiplier=_multiplier(settings, 1.0, 1),
        secret_cohorts=False,
        matrix=matrix,
        turns=turns,
        clients=roster_size,
    )
    if settings.noise_multiplier is not None:
        return mechanism
    in_clips = mechanism.noise_multiplier * mechanism.run_sensitivity(turns.rounds) * _SPLIT_MARGIN
    return replace(mechanism, noise_multiplier=in_clips)


def _multiplier(settings: MechanismSettings, rate: float, compositions: int) -> float:
    if settings.noise_multiplier is not None:
        return settings.noise_multiplier
    assert settings.epsilon is not None
    return calibrate(settings.epsilon, settings.delta, rate, compositions)
