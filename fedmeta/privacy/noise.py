"""Gaussian noise from a cryptographic stream. Each release is `value + noise` in real numbers, rounded to a grid.

In floating point, the results that a sum can reach would depend on the sum. Here arithmetic only finds out which
cell the real sum lies in: in float32, and with more bits and digits wherever its error could change the answer.
"""

import math
from collections.abc import Callable
from functools import cache

import numpy as np
import torch
from torch import Tensor

from fedmeta.errors import FedmetaError
from fedmeta.kernels.compiling import Floats
from fedmeta.kernels.portable import Array
from fedmeta.privacy.box_muller import Values, put, release_clear_pairs
from fedmeta.privacy.intervals import exact_moves
from fedmeta.privacy.pieces import KEY_WORDS, Pieces
from fedmeta.privacy.randomness import Stream

GpuSampler = Callable[[Tensor, float, float, Stream], None]


def grid_for(deviation: float) -> float:
    """The power of two that is at most a sixteenth of the deviation. It adds at most 0.033% to the variance."""
    return math.ldexp(1, math.frexp(deviation)[1] - 5)


def add_gaussian(
    values: Array, deviation: float, stream: Stream, scale: float = 1.0, onto: Array | None = None
) -> None:
    """Replace a flat array by `scale` times the point of the grid nearest to `values + N(0, deviation^2 I)`.

    With `onto`, that result is added there and the values become zero, on the CPU all in one pass over memory. A
    deviation of zero only scales the values, with the same arithmetic.
    """
    if deviation and len(values):
        if not isinstance(values, Tensor):
            _add_on_cpu(values, deviation, stream, scale, onto)
            return
        gpu_sampler(values.device, values.dtype)(values, deviation, grid := grid_for(deviation), stream)
        scale *= grid
    values *= float(scale)
    if onto is not None:
        onto += values
        values[:] = 0


@cache
def gpu_sampler(device: torch.device, dtype: torch.dtype) -> GpuSampler:
    """It is compiled on the user's machine, so it must first pass a trial."""
    # Only a GPU's torch comes with Triton.
    from fedmeta.privacy.gpu_sampler import to_noised_cells
    from fedmeta.privacy.gpu_trial import passes_trial

    if not passes_trial(to_noised_cells, _add_on_cpu, device, dtype):
        raise FedmetaError('in a trial, the GPU did not give the CPU\'s noise; set simulation.device = "cpu"')
    return to_noised_cells


def _add_on_cpu(values: Values, deviation: float, stream: Stream, scale: float, onto: Floats | None) -> None:
    _, pairs, piece_words = Pieces.of(len(values))
    grid, number = grid_for(deviation), values.dtype.type
    spread, per_cell, step = deviation / grid, number(1 / grid), number(grid * scale)
    bits = np.empty(piece_words, np.int32)
    words, finer = bits[: 2 * pairs].reshape(2, -1), bits[2 * pairs : -KEY_WORDS].reshape(-1, 2)
    for start in range(0, len(values), 2 * pairs):
        stream.fill(bits)
        piece = values[start : start + 2 * pairs]
        piece_onto = None if onto is None else onto[start : start + 2 * pairs]
        if len(unsettled := release_clear_pairs(piece, piece_onto, words, finer, spread, per_cell, step)):
            further = Stream(bits[-KEY_WORDS:].tobytes())
            for pair, turn in unsettled.tolist():
                places = range(pair, len(piece), (len(piece) + 1) // 2)
                offsets = [math.remainder(each, 1) for each in np.nan_to_num(piece[places] * per_cell).tolist()]
                moves = exact_moves(offsets, spread, words[:, pair], finer[turn : turn + 1], further)
                for place, cells in zip(places, moves, strict=True):
                    put(piece, piece_onto, place, cells, per_cell, step)
