"""Checks a clipped sum against the plain loop, on made-up records.

A model's layers do not show all that it does. It may use a weight outside its layer, or put positions first.
"""

import warnings
from collections.abc import Callable

import torch
from torch import Tensor

from fedmeta.models.language import LanguageTask
from fedmeta.models.task import Batch
from fedmeta.training.flat import FlatModel, unflatten
from fedmeta.training.gradients.formed import LoopSum

Accumulate = Callable[[Batch, float], None]

# Every record is clipped, so a wrong norm shows too.
_CLIP = 1e-4
# The fast path's bound on rounding shrinks a wide layer's gradient a little.
_LEAST_SCALE = 0.9
_TOLERANCE = 0.01


class Trial:
    def __init__(self, model: FlatModel, task: LanguageTask) -> None:
        self.model, self._task = model, task
        random = torch.Generator().manual_seed(0)
        # A layer that starts at zero would hide the gradients behind it.
        model.weights.add_(torch.randn(len(model.weights), generator=random), alpha=0.02)
        # Two sizes, so that no other axis can pass for the records by chance.
        shapes = [(records, slots, task.window + 1) for records, slots in ((3, 1), (9, 2))]
        windows = [torch.randint(task.outputs, shape, generator=random) for shape in shapes]
        self._batches = [Batch(each, torch.ones(each.shape[:2], dtype=torch.bool)) for each in windows]

    def fault(self, prepare: Callable[[], Accumulate]) -> str | None:
        expected = self._sum(LoopSum(self.model, self._task).accumulate)
        try:
            with warnings.catch_warnings(action="ignore"):
                found = self._sum(prepare())
        except Exception as error:
            return f"failed ({type(error).__name__}: {str(error).partition(chr(10))[0]})"
        scale = float(found.norm() / expected.norm())
        least = 1e-5 * expected.norm()
        for name, difference in unflatten(found - scale * expected, self.model.layout).items():
            if not difference.norm() <= _TOLERANCE * unflatten(expected, self.model.layout)[name].norm() + least:
                return f"gave another gradient for {name!r}"
        return None if _LEAST_SCALE <= scale <= 1 + _TOLERANCE else "gave a gradient of another length"

    def _sum(self, accumulate: Accumulate) -> Tensor:
        self.model.zero_gradient()
        for batch in self._batches:
            accumulate(batch, _CLIP)
        return self.model.gradient.clone()
