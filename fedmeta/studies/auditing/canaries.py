"""The canary record, and the weights that an attacker sends to make it show."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from fedmeta.data.records import Records
from fedmeta.errors import FedmetaError
from fedmeta.models.parts import trained_parameters
from fedmeta.protocol.plan import Plan
from fedmeta.studies.auditing.game import OVERSHOOT
from fedmeta.tasks.task import Task, seeded_model, whole_batch
from fedmeta.training.flat import FlatModel

CROWD = 100
"""The other records of the canary's client, where it has any. They are copies of the canary."""
_CLIFFS_TRIED = 12
_STEEPER = 2.0**16
_BISECTIONS = 16


class Cliff(NamedTuple):
    """Weights from which the crowd's step ends just before its gradient turns, and the canary's takes it over."""

    weights: Tensor
    direction: Tensor
    distance: float
    jump: Tensor
    """What the canary's part of the step does to the gradient of each other record, in clips."""


def canary_records(plan: Plan, count: int) -> Records:
    # Equal windows add up in a line if they are not clipped together.
    copies = 2 * plan.training.windows
    return Records.from_counts(np.stack([plan.task.canary().numpy()] * copies * count), [copies] * count)


def rows_read(task: Task) -> dict[str, Tensor]:
    """By the canary, for each table that is trained."""
    trained, read = trained_parameters(seeded_model(task, seed=0)), task.lookups(whole_batch(task.canary()[None, None]))
    return {name: rows[rows >= 0] for name, rows in read.items() if name in trained}


def trap(task: Task, clip: float, seed: int) -> tuple[Tensor, Tensor]:
    """Weights at which the canary's gradient is far above the clip, and its direction by plain autograd."""
    with suppress(FedmetaError):
        return _grown(task, clip, seed, 1.0)
    # A classifier that happens to be right about the canary only grows surer. Its opposite is wrong.
    return _grown(task, clip, seed, -1.0)


def _grown(task: Task, clip: float, seed: int, gain: float) -> tuple[Tensor, Tensor]:
    model = FlatModel(seeded_model(task, seed))
    last = max(reversed(model.parameters), key=lambda each: each.ndim > 1).data
    if not last.any():
        last.normal_(generator=torch.Generator().manual_seed(seed))
    last.mul_(gain)
    for _ in range(100):
        if OVERSHOOT * clip < (length := _gradient(task, model).norm()) < math.inf:
            return model.weights, model.gradient / length
        last.mul_(2)
    raise FedmetaError(f"no weights gave the task's canary a gradient of {OVERSHOOT} clips, so the audit is void")


def steepest_cliff(task: Task, clip: float) -> Cliff:
    """Large last weights make a loss kinked. Any client that steps on before it replies shows which side it is on."""
    model = FlatModel(seeded_model(task, seed=0))

    def clipped_at(weights: Tensor) -> Tensor:
        model.reset(weights)
        return normalize(_gradient(task, model), dim=0, eps=clip).nan_to_num(0)

    cliffs = [_cliff_below(*trap(task, clip, seed=1), clipped_at)]
    for seed in range(1, _CLIFFS_TRIED):
        with suppress(FedmetaError):  # At such weights a model may fit the canary, or overflow.
            cliffs.append(_cliff_below(*_grown(task, clip, seed, _STEEPER), clipped_at))
    # The best is high, and faces the canary, so that noise in other directions does not carry a step over it.
    return max(
        cliffs, key=lambda each: float((each.jump @ each.direction) * (normalize(each.jump, dim=0) @ each.direction))
    )


def _cliff_below(weights: Tensor, direction: Tensor, clipped_at: Callable[[Tensor], Tensor]) -> Cliff:
    def has_turned(distance: float) -> bool:
        return bool(clipped_at(weights - distance * direction) @ direction < 1 / 2)

    far = next(filter(has_turned, (2.0**power for power in range(-10, 30))), 1.0)
    near = 0.0
    for _ in range(_BISECTIONS):
        middle = (near + far) / 2
        near, far = (near, middle) if has_turned(middle) else (middle, far)
    before, after = (clipped_at(weights - far * count / (CROWD + 1 / 2) * direction) for count in (CROWD, CROWD + 1))
    return Cliff(weights, direction, far, after - before)


def _gradient(task: Task, model: FlatModel) -> Tensor:
    model.zero_gradient()
    task.losses(model.module, whole_batch(task.canary()[None, None])).sum().backward()
    return model.gradient
