"""Gaussian noise from a cryptographic stream. Each release is `value + noise` in real numbers, rounded to a grid.

In floating point, the results that a sum can reach would depend on the sum. Here arithmetic only finds out which
cell the real sum lies in: in float32, and with more bits and digits wherever its error could change the answer.
"""

import math
from collections.abc import Sequence

import numpy as np

from fedmeta.kernels.compiling import Floats
from fedmeta.privacy.box_muller import Values, Words, put, release_clear_pairs
from fedmeta.privacy.randomness import Stream

# The bits and values of one piece stay in cache between the cipher and the kernel.
_MOST_PAIRS_PER_PIECE = 32_768
# About five times as many as float32 leaves in doubt.
_PAIRS_PER_SPARE = 128
_KEY_WORDS = 8


def grid_for(deviation: float) -> float:
    """The power of two that is at most a sixteenth of the deviation. It adds at most 0.033% to the variance."""
    return math.ldexp(1, math.frexp(deviation)[1] - 5)


def add_gaussian(
    values: Values, deviation: float, stream: Stream, scale: float = 1.0, onto: Floats | None = None
) -> None:
    """Replace a flat array by `scale` times the point of the grid nearest to `values + N(0, deviation^2 I)`.

    With `onto`, that result is added there and the values become zero, all in one pass over memory. A deviation
    of zero only scales the values, with the same arithmetic.
    """
    if not deviation:
        values *= values.dtype.type(scale)
        if onto is not None:
            onto += values
            values[:] = 0
        return
    if not (all_pairs := (len(values) + 1) // 2):
        return
    pairs = math.ceil(all_pairs / math.ceil(all_pairs / _MOST_PAIRS_PER_PIECE))
    grid, number = grid_for(deviation), values.dtype.type
    spread, per_cell, step = deviation / grid, number(1 / grid), number(grid * scale)
    # A piece takes the same bits from the stream whatever its values, so that a seed gives all paths one noise.
    bits = np.empty(2 * pairs + 2 * (pairs // _PAIRS_PER_SPARE + 4) + _KEY_WORDS, np.int32)
    words, finer = bits[: 2 * pairs].reshape(2, -1), bits[2 * pairs : -_KEY_WORDS].reshape(-1, 2)
    for start in range(0, len(values), 2 * pairs):
        stream.fill(bits)
        piece = values[start : start + 2 * pairs]
        piece_onto = None if onto is None else onto[start : start + 2 * pairs]
        if len(unsettled := release_clear_pairs(piece, piece_onto, words, finer, spread, per_cell, step)):
            further = Stream(bits[-_KEY_WORDS:].tobytes())
            for pair, turn in unsettled.tolist():
                places = range(pair, len(piece), (len(piece) + 1) // 2)
                offsets = [math.remainder(each, 1) for each in np.nan_to_num(piece[places] * per_cell).tolist()]
                moves = _exact_moves(offsets, spread, words[:, pair], finer[turn : turn + 1], further)
                for place, cells in zip(places, moves, strict=True):
                    put(piece, piece_onto, place, cells, per_cell, step)


def _exact_moves(offsets: Sequence[float], spread: float, words: Words, finer: Words, further: Stream) -> list[float]:
    """The whole numbers nearest to `offsets + spread * normals`, by interval arithmetic on as many bits as it takes."""
    from mpmath.ctx_iv import MPIntervalContext  # About one pair in fifty million gets here.

    radius, angle = words.tolist()
    signs = -1 if radius < 0 else 1, -1 if angle & 1 else 1
    uniform, turn, known = radius & 0x7FFFFFFF, (angle >> 1) + 2**30, 31
    waiting, real = finer.view(np.uint32).tolist(), MPIntervalContext()
    while True:
        of_uniform, of_turn = waiting.pop() if waiting else (further.integer(), further.integer())
        uniform, turn, known = uniform << 32 | of_uniform, turn << 32 | of_turn, known + 32
        if not 0 < uniform < 2**known - 1:
            continue
        real.prec = known + 32
        length = real.sqrt(-2 * real.ln(real.mpf([uniform, uniform + 1]) / 2**known))
        direction = real.pi / 2 * real.mpf([turn, turn + 1]) / 2**known
        normals = signs[0] * length * real.cos(direction), signs[1] * length * real.sin(direction)
        moved = [offset + spread * normal for offset, normal in zip(offsets, normals, strict=False)]
        # Near an edge, a float of the middle may point to the cell beside the right one.
        nearby = ([round(float(each.mid)) + shift for shift in (-1, 0, 1)] for each in moved)
        cells = [
            float(cell) for each, near in zip(moved, nearby, strict=True) for cell in near if abs(each - cell).b < 0.5
        ]
        if len(cells) == len(offsets):
            return cells
