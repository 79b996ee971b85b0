"""The sampler of `box_muller` on a GPU, in Triton. It starts in float64, so every pair needs finer bits.

Radii and angles are the words that the CPU would use. The finer bits lie at the same places of a second stream of that
key, whose counters the first never reaches.
"""

import math

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from fedmeta.kernels.aes import key_streams
from fedmeta.privacy.box_muller import FLOAT64_END, FLOAT64_MARGIN
from fedmeta.privacy.intervals import exact_moves
from fedmeta.privacy.pieces import KEY_WORDS, Pieces
from fedmeta.privacy.randomness import Stream

_PAIRS_PER_PROGRAM = 256
_END, _MARGIN, _PI = map(tl.constexpr, (FLOAT64_END, FLOAT64_MARGIN, math.pi))


def to_noised_cells(values: Tensor, deviation: float, grid: float, stream: Stream) -> None:
    """Replace each value by the number of the cell that it falls in with its noise."""
    if values.dim() != 1 or not values.is_contiguous():
        raise ValueError("the values must be flat and contiguous")
    count, pairs, words = pieces = Pieces.of(len(values))
    bits = key_streams(*stream.set_aside(count * words), count * words, 2, values.device)
    doubts = values.new_empty((count, pairs), dtype=torch.bool)
    _release_clear_pairs[-(-pairs // _PAIRS_PER_PROGRAM), count](
        values, bits, doubts, len(values), bits.stride(0), pairs, words, deviation / grid, 1 / grid, _PAIRS_PER_PROGRAM
    )
    if unsettled := doubts.nonzero().tolist():
        _settle(values, unsettled, bits, pieces, deviation / grid, 1 / grid)


def _settle(
    values: Tensor, unsettled: list[list[int]], bits: Tensor, pieces: Pieces, spread: float, per_cell: float
) -> None:
    _, pairs, words = pieces
    further = Stream(bits[1, words - KEY_WORDS : words].cpu().numpy().tobytes())
    for number, pair in unsettled:
        piece, radius = values[2 * pairs * number :][: 2 * pairs], number * words + pair
        both, own_bits = piece[pair :: (len(piece) + 1) // 2], bits[:, [radius, radius + pairs]].cpu().numpy()
        sums = np.nan_to_num(both.double().cpu().numpy() * per_cell)
        moves = exact_moves((sums - sums.round()).tolist(), spread, own_bits[0], own_bits[1:], further)
        both.copy_(torch.from_numpy(sums.round() + moves + 0.0))  # Zero has one sign.


# One compiled kernel then serves all arrays of a type, and it is the one that passed the trial.
@triton.jit(do_not_specialize=["values", "bits", "doubts", "length", "to_finer", "pairs", "words"])
def _release_clear_pairs(
    values: tl.tensor,
    bits: tl.tensor,
    doubts: tl.tensor,
    length: tl.int64,
    to_finer: tl.int64,
    pairs: tl.int64,
    words: tl.int64,
    spread: tl.float64,
    per_cell: tl.float64,
    per_program: tl.constexpr,
) -> None:
    """A pair that is in doubt keeps its values."""
    pair, piece = tl.program_id(0) * per_program + tl.arange(0, per_program), tl.program_id(1).to(tl.int64)
    size = tl.minimum(2 * pairs, length - 2 * pairs * piece)
    half, first, own_bits = (size + 1) // 2, values + 2 * pairs * piece + pair, bits + words * piece + pair
    has_first, has_second = pair < half, pair + half < size

    radius, angle = tl.load(own_bits, has_first, 0), tl.load(own_bits + pairs, has_first, 0)
    uniform = _refined(radius & 0x7FFFFFFF, tl.load(own_bits + to_finer, has_first, 0)) * 2.0**-31
    turn = (_refined(angle >> 1, tl.load(own_bits + to_finer + pairs, has_first, 0)) * 2.0**-30 + 1) * (_PI / 4)
    reach = tl.sqrt(tl.log(uniform) * -2) * spread
    along, across = tl.where(radius < 0, -reach, reach), tl.where(angle & 1 != 0, -reach, reach)

    first_cell, first_edge = _cell(tl.load(first, has_first, 0), per_cell, along * tl.cos(turn))
    second_cell, second_edge = _cell(tl.load(first + half, has_second, 0), per_cell, across * tl.sin(turn))
    is_near_an_end = tl.minimum(uniform, 1 - uniform) <= _END
    doubt = has_first & (is_near_an_end | (first_edge < _MARGIN) | (second_edge < _MARGIN))
    tl.store(doubts + pairs * piece + pair, doubt, pair < pairs)
    tl.store(first, first_cell, has_first & ~doubt)
    tl.store(first + half, second_cell, has_second & ~doubt)


@triton.jit
def _refined(number: tl.tensor, finer: tl.tensor) -> tl.tensor:
    """With 32 more bits after the point, and half of the last."""
    return number.to(tl.float64) + (finer.to(tl.uint32, bitcast=True).to(tl.float64) + 0.5) * 2.0**-32


@triton.jit
def _cell(value: tl.tensor, per_cell: tl.tensor, noise: tl.tensor) -> tl.tensor:
    """And the distance from its nearer edge. The whole cells are set aside, so their number has no say in the error."""
    cells = value.to(tl.float64) * per_cell
    whole = tl.floor(cells)
    moved = cells - whole + noise
    move = tl.floor(moved + 0.5)
    return whole + move, 0.5 - tl.abs(moved - move)
