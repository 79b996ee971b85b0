"""The compiled part of the sampler: which cell of the grid `value + noise` falls in, wherever rounding cannot matter.

Two endless strings of random bits define two exact normals by the Box-Muller transform. The radius word holds the
first 31 bits of the radius's uniform and the first sign. The angle word holds the first 31 bits of an angle within
an eighth of a turn of the first quadrant's diagonal, and the second sign.
"""

import math
from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray

from fedmeta.kernels.compiling import Floats, Integers, kernel, prefer_wide_vectors, routine
from fedmeta.kernels.logarithm import f32, i32, log

Words = NDArray[np.int32]
Values = NDArray[Any]
"""Flat, in float32 or float64."""

# For each precision: how far from 0 and 1 the uniform must lie, and the sum from a cell's edge, to be certain.
FLOAT32_END, FLOAT32_MARGIN = 2.0**-12, 2.0**-12
FLOAT64_END, FLOAT64_MARGIN = 2.0**-30, 2.0**-28
# Short loops take turns on so many, in the first cache. One long loop would wait on its own chain of results.
_PAIRS_AT_ONCE = 1024


@njit(fastmath={"contract"}, error_model="numpy", forceinline=True)
def half_square_in_float32(radius: np.int32) -> np.float32:
    """Of a pair's length. It is NaN unless the uniform is far enough from its ends."""
    uniform = (f32(i32(radius & 0x7FFFFFFF)) + f32(0.5)) * f32(2.0**-31)
    half_square = abs(log(uniform))
    return half_square if abs(uniform - f32(0.5)) < f32(0.5 - FLOAT32_END) else f32(np.nan)


@njit(fastmath={"contract"}, error_model="numpy", forceinline=True)
def normals_in_float32(half_square: np.float32, radius: np.int32, angle: np.int32) -> tuple[Any, Any]:
    """The series vectorise, which libm's calls do not."""
    length_over_sqrt2 = np.sqrt(half_square)
    x = f32(angle) * f32(math.pi / 4 * 2.0**-31)
    z = x * x
    sine = x * (f32(1) + z * (f32(-1 / 6) + z * (f32(1 / 120) + z * (f32(-1 / 5040) + z * f32(1 / 362880)))))
    cosine = f32(1) + z * (f32(-1 / 2) + z * (f32(1 / 24) + z * (f32(-1 / 720) + z * f32(1 / 40320))))
    along, across = length_over_sqrt2 * (cosine - sine), length_over_sqrt2 * (cosine + sine)
    return -along if radius < 0 else along, -across if i32(angle & 1) else across


@njit(error_model="numpy")
def normals_in_float64(radius: np.int32, angle: np.int32, finer: Words) -> tuple[float, float, bool]:
    """`finer` holds the next 32 bits of the uniform and of the angle."""
    uniform = ((radius & 0x7FFFFFFF) + ((finer[0] & 0xFFFFFFFF) + 0.5) * 2.0**-32) * 2.0**-31
    turn = math.pi / 4 * (1 + ((angle >> 1) + ((finer[1] & 0xFFFFFFFF) + 0.5) * 2.0**-32) * 2.0**-30)
    length = math.sqrt(-2 * math.log(uniform))
    along, across = length * math.cos(turn), length * math.sin(turn)
    return -along if radius < 0 else along, -across if angle & 1 else across, abs(uniform - 0.5) < 0.5 - FLOAT64_END


@njit(inline="always")
def _released(whole: Any, cells: np.float32, step: Any) -> Any:
    """A function of the cell's number alone: no product is fused, and adding zero leaves zero one sign."""
    return (whole + cells + f32(0)) * step


@kernel
def put(values: Values, onto: Floats | None, index: int, cells: float, per_cell: Any, step: Any) -> None:
    """Release one value, which noise has moved so many cells from its nearest one."""
    result = _released(np.rint(values[index] * per_cell), f32(cells), step)
    if onto is None:
        values[index] = result
    else:
        onto[index] += result
        values[index] = 0


@kernel
def release_clear_pairs(
    values: Values, onto: Floats | None, words: Words, finer: Words, spread: float, per_cell: Any, step: Any
) -> Integers:
    """Column i of `words` noises value i of each half, with a deviation of `spread` cells.

    Pairs that float32 leaves in doubt take a row of `finer` each, in turn. It returns those that are still in
    doubt, each with its turn, and leaves their values as they are.
    """
    prefer_wide_vectors()
    half = (len(values) + 1) // 2
    doubts = np.zeros(-(-half // 8) * 8, np.bool_)
    normals = np.empty((2, _PAIRS_AT_ONCE), np.float32)
    for start in range(0, len(values) // 2, _PAIRS_AT_ONCE):
        block = slice(start, min(start + _PAIRS_AT_ONCE, len(values) // 2))
        _set_to_normals(normals[0], normals[1], words[0][block], words[1][block])
        _release_in_float32(values, onto, start, normals, doubts[block], f32(spread), per_cell, step)
    doubts[len(values) // 2 : half] = True  # An odd value has no partner.
    pairs = np.empty(half, np.int64)
    pairs = pairs[: _list_doubts(doubts, doubts.view(np.uint64), pairs)]
    unsettled, left = np.empty((len(pairs), 2), np.int64), 0
    for turn, pair in enumerate(pairs):
        if turn >= len(finer) or not _release_in_float64(
            values, onto, int(pair), words, finer[turn], spread, per_cell, step
        ):
            unsettled[left, 0], unsettled[left, 1] = pair, turn
            left += 1
    return unsettled[:left]


@routine
def _list_doubts(doubts: Any, by_eight: Any, pairs: Integers) -> int:
    count = 0
    for block in range(len(by_eight)):
        if by_eight[block]:
            for pair in range(8 * block, 8 * block + 8):
                if doubts[pair]:
                    pairs[count] = pair
                    count += 1
    return count


@routine
def _set_to_normals(along: Floats, across: Floats, radii: Words, angles: Words) -> None:
    prefer_wide_vectors()
    for i in range(len(radii)):
        along[i] = half_square_in_float32(radii[i])
    for i in range(len(radii)):
        along[i], across[i] = normals_in_float32(along[i], radii[i], angles[i])


@routine
def _release_in_float32(
    values: Values, onto: Floats | None, start: int, normals: Floats, doubts: Any, spread: Any, per_cell: Any, step: Any
) -> None:
    """The pairs from `start` on, one for each of the `doubts`."""
    prefer_wide_vectors()
    partner, along, across = start + (len(values) + 1) // 2, normals[0], normals[1]
    first, second, clear = values[start:], values[partner:], f32(0.5 - FLOAT32_MARGIN)
    if onto is not None:
        first_onto, second_onto = onto[start:], onto[partner:]
    for i in range(len(doubts)):
        # The whole cells of a value are set aside, exactly, so its size has no say in the error.
        a, b = first[i], second[i]
        whole_a, whole_b = np.rint(a * per_cell), np.rint(b * per_cell)
        moved_a = f32(a * per_cell - whole_a) + spread * along[i]
        moved_b = f32(b * per_cell - whole_b) + spread * across[i]
        cells_a, cells_b = np.rint(moved_a), np.rint(moved_b)
        doubt = (abs(moved_a - cells_a) > clear) | (abs(moved_b - cells_b) > clear) | np.isnan(along[i])
        result_a, result_b = _released(whole_a, cells_a, step), _released(whole_b, cells_b, step)
        doubts[i] = doubt
        if onto is None:
            first[i], second[i] = a if doubt else result_a, b if doubt else result_b
        else:
            # With the stores between these loads and theirs, LLVM makes no masked store, which is slow on AVX2.
            x, y = first_onto[i], second_onto[i]
            first[i], second[i] = a if doubt else f32(0), b if doubt else f32(0)
            first_onto[i], second_onto[i] = x if doubt else x + result_a, y if doubt else y + result_b


@routine
def _release_in_float64(
    values: Values, onto: Floats | None, pair: int, words: Words, finer: Words, spread: float, per_cell: Any, step: Any
) -> bool:
    along, across, is_inside = normals_in_float64(words[0, pair], words[1, pair], finer)
    partner = pair + (len(values) + 1) // 2
    a = np.float64(values[pair]) * per_cell
    b = np.float64(values[partner]) * per_cell if partner < len(values) else 0.0
    moved_a, moved_b = a - np.rint(a) + spread * along, b - np.rint(b) + spread * across
    cells_a, cells_b, clear = np.rint(moved_a), np.rint(moved_b), 0.5 - FLOAT64_MARGIN
    if abs(moved_a - cells_a) > clear or abs(moved_b - cells_b) > clear or not is_inside:
        return False
    put(values, onto, pair, cells_a, per_cell, step)
    if partner < len(values):
        put(values, onto, partner, cells_b, per_cell, step)
    return True
