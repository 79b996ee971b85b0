"""Cross-entropy and its gradient, in three passes over each row while it is in cache."""

import numpy as np

from fedmeta.kernels.activations import exp
from fedmeta.kernels.compiling import Floats, Integers, kernel, routine
from fedmeta.kernels.lanes import WIDTH, filled, highest, load, prefetch, store, total, where_below

# Smaller chances would become subnormal in the products that follow, and those are slow.
_NEGLIGIBLE_LOG_CHANCE = -50.0


@kernel
def cross_entropy(logits: Floats, targets: Integers, gradient: Floats) -> Floats:
    losses = np.zeros(len(targets), np.float32)
    for record in range(len(targets)):
        count = np.float32(0)
        for target in targets[record]:
            count += np.float32(target >= 0)
        for position, target in enumerate(targets[record]):
            if target >= logits.shape[2]:
                raise IndexError("a target is beyond the logits")
            if target < 0:
                gradient[record, position] = 0
            else:
                share = np.float32(1) / count
                losses[record] += _one_row(logits[record, position], target, gradient[record, position], share)
    return losses


@routine
def _one_row(logits: Floats, target: int, gradient: Floats, share: np.float32) -> np.float32:
    tops, sums, of_target = filled(-np.inf), filled(0), logits[target]
    for i in range(0, len(logits), WIDTH):
        values = load(logits, (i,), -np.inf)
        tops = where_below(tops, values, values, tops)
    top = highest(tops)
    for i in range(0, len(logits), WIDTH):
        below = load(logits, (i,), -np.inf) - top
        odds = where_below(below, _NEGLIGIBLE_LOG_CHANCE, 0, exp(below))
        store(gradient, (i,), odds)
        sums = sums + odds
        prefetch(logits, (len(logits) + i,))
    scale = share / total(sums)
    for i in range(0, len(logits), WIDTH):
        store(gradient, (i,), load(gradient, (i,), 0) * scale)
    gradient[target] -= share
    loss: np.float32 = share * (np.log(total(sums)) + (top - of_target))
    return loss
