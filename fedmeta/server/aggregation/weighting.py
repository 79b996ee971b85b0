"""Gives more weight to the updates that stand out from their noise.

Under task-global privacy a client of ten records adds as much noise as one of a thousand, and its size is secret. But
the noise's length is known almost exactly, so what an update has beyond it is signal. This reads only released updates
and the public plan, so it costs no budget.
"""

import math
from collections.abc import Callable
from typing import Self

import torch

from fedmeta.privacy.budgets import Budgets
from fedmeta.protocol.plan import Plan
from fedmeta.training.update_noise import update_deviation

# The weight peaks at twice this excess, and then falls with the signal's length, so that no client dominates.
_KNEE = 12.0
_REMEMBERED_UPDATES = 100


class SignalWeighting:
    def __init__(self, deviation_of: Callable[[str], float]) -> None:
        self._deviation_of = deviation_of
        self._squares: list[float] = []
        self.state = torch.tensor([1.0, 0.0], dtype=torch.float64)
        """The recent weights' mean square, and their number."""

    @classmethod
    def where_possible(cls, plan: Plan, budgets: Budgets) -> Self | None:
        """It needs many weights, each with the same known noise. Global privacy's bound needs equal weights."""
        training = plan.training
        if not plan.task.is_network or training.chooses_rows or plan.local or budgets.cohorts:
            return None
        deviations = {each: update_deviation(training, each) or 0.0 for each in budgets.clients_by_calibration}
        return cls(lambda client: deviations[budgets.calibrations[client]]) if all(deviations.values()) else None

    def weigh(self, client: str, squared_norm: float, size: int) -> float:
        # In deviations of pure noise's squared length. Below one, nothing can be told.
        excess = max(1.0, (squared_norm / self._deviation_of(client) ** 2 - size) / math.sqrt(2 * size))
        weight: float = excess / (excess + _KNEE) ** 1.5
        self._squares.append(weight**2)
        return weight

    def close_round(self) -> float:
        """The recent weights' root mean square. Divided by it, they leave the noise of a round as equal ones would."""
        mean_square, seen = self.state.tolist()
        if squares := self._squares:
            seen = min(seen + len(squares), max(len(squares), _REMEMBERED_UPDATES))
            mean_square += (sum(squares) - len(squares) * mean_square) / seen
            self.state[0], self.state[1], self._squares = mean_square, seen, []
        return math.sqrt(mean_square)
