"""Cross-entropy in three passes over each row while it is in cache. torch's takes twice as long."""

from typing import Any

import numpy as np
import torch
from numba import njit
from numpy.typing import NDArray
from torch import Tensor

from fedmeta.simd import SUMS_IN_ANY_ORDER, Floats, bits_of, exp, f32, float_of, i32

# Smaller chances would become subnormal in the products that follow, and those are slow.
_NEGLIGIBLE_LOG_CHANCE = -50.0


def mean_cross_entropy(logits: Tensor, targets: NDArray[np.int64]) -> Tensor:
    """Each record's mean over its targets [records, positions], leaving out the negative ones."""
    if targets.max() >= logits.shape[-1] or targets.size * logits.shape[-1] != logits.numel():
        raise IndexError("the targets do not fit the logits")
    losses: Tensor = _MeanCrossEntropy.apply(logits.contiguous(), targets)  # type: ignore[no-untyped-call]
    return losses


class _MeanCrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, targets: NDArray[np.int64]) -> Tensor:
        ctx.odds, ctx.targets = torch.empty_like(logits), targets
        ctx.counts = np.maximum((targets >= 0).sum(1, dtype=np.float32), 1)
        ctx.totals, losses = np.zeros((2, targets.size), np.float32)
        rows, odds = (each.numpy().reshape(targets.size, -1) for each in (logits.detach(), ctx.odds))
        _forward(rows, odds, targets.ravel(), ctx.totals, losses)
        return torch.from_numpy((losses.reshape(targets.shape) / ctx.counts[:, None]).sum(1))

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
        gradient, targets = ctx.odds, ctx.targets
        del ctx.odds  # Overwritten: a second backward pass must fail.
        weights = np.repeat(upstream.numpy() / ctx.counts, targets.shape[1])
        _backward(gradient.numpy().reshape(targets.size, -1), targets.ravel(), ctx.totals, weights)
        return gradient, None


@njit(inline="always")
def _in_order(bits: np.int32) -> np.int32:
    """Float bits to integers that sort as the floats do, and back. Only an integer maximum vectorises."""
    return i32(bits ^ i32(i32(bits >> 31) & 0x7FFFFFFF))


@njit(cache=True, fastmath={"contract"}, error_model="numpy")
def _forward(logits: Floats, odds: Floats, targets: NDArray[np.int64], totals: Floats, losses: Floats) -> None:
    for row in range(len(logits)):
        source, result = logits[row], odds[row]
        if targets[row] < 0:
            result[:] = 0
            continue
        highest = i32(-(2**31))
        for i in range(len(source)):
            highest = max(highest, _in_order(bits_of(source[i])))
        top = float_of(_in_order(highest))
        for i in range(len(source)):
            below = source[i] - top
            result[i] = f32(0) if below < f32(_NEGLIGIBLE_LOG_CHANCE) else exp(below)
        totals[row] = _sum(result)
        losses[row] = np.log(totals[row]) + (top - source[targets[row]])


@njit(fastmath=SUMS_IN_ANY_ORDER)
def _sum(values: Floats) -> np.float32:
    total = f32(0)
    for i in range(len(values)):
        total += values[i]
    return total


@njit(cache=True, error_model="numpy")
def _backward(odds: Floats, targets: NDArray[np.int64], totals: Floats, upstream: Floats) -> None:
    for row in range(len(odds)):
        if targets[row] >= 0:
            values, scale = odds[row], upstream[row] / totals[row]
            for i in range(len(values)):
                values[i] *= scale
            values[targets[row]] -= upstream[row]
