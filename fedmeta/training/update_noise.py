"""How much task-global noise an update carries. It follows from the public plan."""

import math

from fedmeta.privacy.client_noise import Calibration
from fedmeta.training.settings import TrainingSettings


def update_deviation(settings: TrainingSettings, calibration: Calibration) -> float | None:
    """On each trained weight, before any local clip. None for an optimizer that is not plain SGD."""
    batches, steps = calibration.batches, calibration.steps
    if batches.term_clip is None:
        return 0.0
    if not settings.is_plain_sgd:
        return None
    # The average holds all of the first step's noise, and a share of 1/steps of the last one's.
    squares = steps if settings.release == "last" else (steps + 1) * (2 * steps + 1) / (6 * steps)
    return settings.learning_rate * batches.deviation / batches.divisor * math.sqrt(squares)


def noise_weight(calibration: Calibration, typical: Calibration) -> float:
    """For a client whose gradients are noisier than a typical one's: the ratio of their variances. Else 1."""
    own, usual = calibration.batches.mean_deviation, typical.batches.mean_deviation
    # Local noise is the same for all, and drowns the difference.
    return 1.0 if calibration.local or not own else min(1.0, usual / own) ** 2
