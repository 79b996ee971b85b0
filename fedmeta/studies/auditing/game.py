"""What the games share: a small model, and the attacker's view of one trial."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from fedmeta.privacy.event import Event
from fedmeta.protocol.plan import Plan

CANARY = "canary"
OVERSHOOT = 20
"""A canary is this many times its clip bound, so that a clip which is skipped shows."""
MOST_RELEASES = 4
_NEIGHBOURS = np.arange(-3, 4, dtype=np.int32)


class View(NamedTuple):
    aimed: list[float]
    """Each release along its canary's direction, scaled so that the two worlds should be 0 and 1."""
    other: list[float]
    """Whatever else may give the canary away, such as the same noise in another release."""


class Game(Protocol):
    claimed: Event
    """The mechanism's event for the whole run."""
    played: Event
    """Its first few compositions, which one trial runs."""

    def play(self, trial: int, present: bool) -> View:
        """Run the real code once, in one of two neighbouring worlds. Each trial number has its own noise."""


class Contest(NamedTuple):
    """The audit of one guarantee."""

    games: Sequence[Game]
    """The attacker plays the one that does best on separate trials."""
    releases: int = 5_000
    """In each world, by default."""
    assumptions: Sequence[str] = ()
    faults: Sequence[str] = ()


def shrunk(plan: Plan) -> Plan:
    return plan.model_copy(update={"task": plan.task.for_audit()})


def two_directions(parameters: int) -> Tensor:
    """Unit vectors that touch every layer. Releases take turns, so noise that two of them share cancels."""
    random = torch.Generator().manual_seed(0)
    return torch.nn.functional.normalize(torch.randn(2, parameters, generator=random))


def beyond_pure_noise(release: Tensor, deviation: float, scale: float = 1.0) -> float:
    """How many values are not `normal * deviation * scale` in float32, for any float32 normal.

    Such products skip many floats, and a sum beneath the noise fills the gaps. On a grid, the count says nothing
    that the cells do not.
    """
    values = release.abs().numpy()
    nearest = (values.astype(np.float64) / (deviation * scale)).astype(np.float32)
    normals = (nearest.view(np.int32)[:, None] + _NEIGHBOURS).clip(min=0).view(np.float32)
    return float((normals * np.float32(deviation) * np.float32(scale) != values[:, None]).all(1).sum())
