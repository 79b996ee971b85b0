"""Checks a clipped sum against the plain loop, on made-up records.

A model's layers do not show all that it does. It may use a weight outside its layer, or put positions first.
"""

import warnings
from collections.abc import Callable
from functools import cached_property

import torch
from torch import Tensor

from fedmeta.tasks.task import Batch, Task, whole_batch
from fedmeta.training.flat import FlatModel, layer_of, unflatten
from fedmeta.training.gradients.padding import with_blanks
from fedmeta.training.gradients.per_sample import LoopSum
from fedmeta.training.gradients.usage import Usage, observe_usage

Accumulate = Callable[[Batch, float], None]

# Every record is clipped, so a wrong norm shows too.
_CLIP = 1e-4
# The fast path's bound on rounding shrinks a wide layer's gradient a little.
_LEAST_SCALE = 0.9
_TOLERANCE = 0.01
_LARGE_DEVIATIONS = (2.0, 30.0)


class PathCheck:
    def __init__(self, model: FlatModel, task: Task) -> None:
        self.model, self._task = model, task
        random = torch.Generator().manual_seed(0)
        # A layer that starts at zero would hide the gradients behind it.
        model.weights.add_(torch.randn(len(model.weights), generator=random), alpha=0.02)
        # Two sizes, so that no other axis can pass for the records by chance.
        self._batches = [
            whole_batch(task.made_up_windows(records * slots, random).unflatten(0, (records, slots)))
            for records, slots in ((3, 1), (9, 2))
        ]

    @cached_property
    def usage(self) -> Usage:
        return observe_usage(self.model.module, self._task)

    def fault(self, prepare: Callable[[], Accumulate]) -> str | None:
        expected = self._sum(LoopSum(self.model, self._task).accumulate, self._batches)
        try:
            with warnings.catch_warnings(action="ignore"):
                accumulate = prepare()
                return self._difference(self._sum(accumulate, self._batches), expected) or self._unevenness(accumulate)
        except Exception as error:
            return f"failed ({type(error).__name__}: {str(error).partition(chr(10))[0]})"

    def _difference(self, found: Tensor, expected: Tensor) -> str | None:
        scale, wanted = float(found.norm() / expected.norm()), unflatten(expected, self.model.layout)
        for name, difference in unflatten(found - scale * expected, self.model.layout).items():
            if not wanted[name].any() and layer_of(name) not in self.usage.unused:
                return f"could not be checked on {name!r}, which got no gradient"
            if not difference.norm() <= _TOLERANCE * wanted[name].norm() + 1e-5 * expected.norm():
                return f"gave another gradient for {name!r}"
        return None if _LEAST_SCALE <= scale <= 1 + _TOLERANCE else "gave a gradient of another length"

    def _unevenness(self, accumulate: Accumulate) -> str | None:
        """Under large weights, rounding that depends on a record's place grows into another gradient."""
        weights, own = self.model.weights, self.model.weights.clone()
        shifted = [Batch(*(part.roll(1, 0) for part in with_blanks(batch, 1))) for batch in self._batches]
        try:
            for deviation in _LARGE_DEVIATIONS:
                weights.normal_(0, deviation, generator=torch.Generator().manual_seed(0))
                if (self._sum(accumulate, shifted) - self._sum(accumulate, self._batches)).norm() > 1e-4 * _CLIP:
                    return "rounded a record by its place in the batch"
        finally:
            weights.copy_(own)
        return None

    def _sum(self, accumulate: Accumulate, batches: list[Batch]) -> Tensor:
        self.model.zero_gradient()
        for batch in batches:
            accumulate(batch, _CLIP)
        return self.model.gradient.clone()
