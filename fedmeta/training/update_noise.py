"""How much task-global noise an update carries. It follows from the public plan."""

import math

from fedmeta.privacy.mechanisms import Allowance, SampledGaussian
from fedmeta.training.settings import TrainingSettings


def update_deviation(settings: TrainingSettings, allowance: Allowance) -> float | None:
    """On each trained weight, before any local clip. None for an optimizer that is not plain SGD."""
    batches, steps = allowance.batches, allowance.steps
    if not isinstance(batches, SampledGaussian):
        return 0.0
    if not settings.is_plain_sgd:
        return None
    # The average holds all of the first step's noise, and a share of 1/steps of the last one's.
    squares = steps if settings.release == "last" else (steps + 1) * (2 * steps + 1) / (6 * steps)
    return settings.learning_rate * batches.deviation / batches.divisor * math.sqrt(squares)
