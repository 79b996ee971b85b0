"""Bounds on each record's squared gradient norm for an affine map, which hold whatever float32 rounds.

Both take output gradients G [records, positions, fan out] and inputs A [records, positions, fan in].
"""

import numpy as np
import torch
from numba import njit
from numpy.typing import NDArray
from torch import Tensor

from fedmeta.simd import SUMS_IN_ANY_ORDER, Floats, f32

_EPSILON = float(np.finfo(np.float32).eps)
_TINY = float(np.finfo(np.float32).tiny)
# Added to a squared length, it makes a relative error bound cover squares that underflowed.
_UNDERFLOW = _TINY / _EPSILON


def bounds_by_forming(gradients: Tensor, inputs: Tensor) -> Tensor:
    """From each record's gradient itself, which costs less than Gram matrices when positions are many."""
    (_, positions, fan_out), fan_in = gradients.shape, inputs.shape[2]
    by_row = torch.linalg.vector_norm(gradients.mT @ inputs, dim=2).double()
    formed = (by_row.square().sum(1) + fan_in * fan_out * _TINY).sqrt() * (1 + fan_in * _EPSILON)
    of_gradients, of_inputs = (each.square().sum(2).double() + _UNDERFLOW for each in (gradients, inputs))
    bounds: Tensor = (formed + 2 * positions * _EPSILON * (of_gradients * of_inputs).sqrt().sum(1)).square()
    return bounds


def bounds_by_grams(gradients: Tensor, inputs: Tensor) -> Tensor:
    """`sum(G G^T * A A^T)`, plus all that float32 can have lost, which is everything when positions cancel.

    A float32 dot product of n terms errs by at most `n * eps / 2` times the two lengths, so the whole sum
    errs by at most `summands * eps / 2 * (sum_t |g_t| |a_t|)^2`. Twice that also covers the rounding of the
    clipped sum itself.
    """
    return torch.from_numpy(_bounds_by_grams(gradients.contiguous().numpy(), inputs.contiguous().numpy()))


@njit(cache=True, error_model="numpy")
def _bounds_by_grams(gradients: Floats, inputs: Floats) -> NDArray[np.float64]:
    records, positions, fan_out = gradients.shape
    summands = fan_out + inputs.shape[2] + positions
    bounds = np.empty(records)
    of_gradients, of_inputs = np.empty((positions, positions)), np.empty((positions, positions))
    for record in range(records):
        _lower_gram(gradients[record], of_gradients)
        _lower_gram(inputs[record], of_inputs)
        square = lengths = 0.0
        for t in range(positions):
            square += of_gradients[t, t] * of_inputs[t, t]
            lengths += np.sqrt((of_gradients[t, t] + _UNDERFLOW) * (of_inputs[t, t] + _UNDERFLOW))
            for s in range(t):
                square += 2 * of_gradients[t, s] * of_inputs[t, s]
        bounds[record] = square + summands * _EPSILON * lengths**2
    return bounds


@njit(fastmath=SUMS_IN_ANY_ORDER)
def _lower_gram(rows: Floats, gram: NDArray[np.float64]) -> None:
    """Two rows against two at a time, which halves the loads. An odd last row is paired with itself."""
    last = len(rows) - 1
    for t in range(0, len(rows), 2):
        for s in range(0, t + 1, 2):
            next_t, next_s = min(t + 1, last), min(s + 1, last)
            a, b, c, d = rows[t], rows[next_t], rows[s], rows[next_s]
            ac = ad = bc = bd = f32(0)
            for i in range(len(a)):
                ac += a[i] * c[i]
                ad += a[i] * d[i]
                bc += b[i] * c[i]
                bd += b[i] * d[i]
            gram[t, s], gram[t, next_s], gram[next_t, s], gram[next_t, next_s] = ac, ad, bc, bd
