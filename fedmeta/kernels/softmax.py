"""Cross-entropy and its gradient, in three passes over each row while it is in cache."""

import numpy as np

from fedmeta.kernels.activations import exp
from fedmeta.kernels.compiling import Floats, Integers, Pairs, kernel, routine
from fedmeta.kernels.lanes import FLOATS_PER_LINE, WIDTH, filled, highest, load, prefetch, store, total, where_below
from fedmeta.kernels.pairs import paired

# Smaller chances would become subnormal in the products that follow, and those are slow.
_NEGLIGIBLE_LOG_CHANCE = -50.0


@kernel
def cross_entropy(logits: Floats, targets: Integers, gradient: Floats) -> Floats:
    losses = np.zeros(len(targets), np.float32)
    for record, share in enumerate(share_of_each_target(targets, logits.shape[2])):
        for position, target in enumerate(targets[record]):
            if target < 0:
                gradient[record, position] = 0
            else:
                losses[record] += _one_row(logits[record, position], target, gradient[record, position], share)
    return losses


@kernel
def share_of_each_target(targets: Integers, words: int) -> Floats:
    """In its record's loss."""
    counts = np.zeros(len(targets), np.float32)
    for record in range(len(targets)):
        for target in targets[record]:
            if target >= words:
                raise IndexError("a target is beyond the logits")
            counts[record] += target >= 0
        counts[record] = np.float32(1) / counts[record]
    return counts


@routine
def gradient_in_pairs(gradient: Pairs, logits: Floats, targets: Integers, shares: Floats, first: int) -> None:
    """For the batch's positions from the `first` on. It uses their logits up."""
    half = gradient.shape[1]
    for row in range(len(gradient)):
        record, position = divmod(first + row, targets.shape[1])
        target = targets[record, position]
        if target < 0:
            gradient[row] = 0
            continue
        odds = logits[row]
        _, whole = _to_odds(odds, odds)
        odds[target] -= whole
        scale = shares[record] / whole
        for i in range(0, half, WIDTH):
            store(gradient, (row, i), paired(load(odds, (i,), 0) * scale, load(odds, (half + i,), 0) * scale))
            for line in range(i, i + WIDTH, FLOATS_PER_LINE):
                prefetch(gradient, (row + 1, line))


@routine
def _to_odds(logits: Floats, odds: Floats) -> tuple[np.float32, np.float32]:
    """Against the top logit. Returns that and their sum."""
    tops, sums = filled(-np.inf), filled(0)
    for i in range(0, len(logits), WIDTH):
        values = load(logits, (i,), -np.inf)
        tops = where_below(tops, values, values, tops)
    top = highest(tops)
    for i in range(0, len(logits), WIDTH):
        below = load(logits, (i,), -np.inf) - top
        values = where_below(below, _NEGLIGIBLE_LOG_CHANCE, 0, exp(below))
        store(odds, (i,), values)
        sums = sums + values
        prefetch(logits, (len(logits) + i,))
    return top, total(sums)


@routine
def _one_row(logits: Floats, target: int, gradient: Floats, share: np.float32) -> np.float32:
    of_target = logits[target]
    top, whole = _to_odds(logits, gradient)
    scale = share / whole
    for i in range(0, len(logits), WIDTH):
        store(gradient, (i,), load(gradient, (i,), 0) * scale)
    gradient[target] -= share
    loss: np.float32 = share * (np.log(whole) + (top - of_target))
    return loss
