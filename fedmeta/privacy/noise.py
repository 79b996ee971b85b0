"""Gaussian noise from a cryptographic stream, by a vectorised Box-Muller transform."""

import math

import numpy as np
from numba import njit
from numpy.typing import NDArray

from fedmeta.kernels.compiling import Floats
from fedmeta.kernels.logarithm import f32, i32, log
from fedmeta.privacy.randomness import Stream

# The bits and values of one piece stay in cache between the cipher and the kernel.
_MOST_PAIRS_PER_PIECE = 32_768
# One word resolves the radius finely out to 5 deviations. A piece that reaches further draws a second one.
_LEAST_COARSE_WORD = 1 << 12
_MIDDLE_OF_FINE_WORD = i32(1 << 30)


def add_gaussian(
    values: Floats, deviation: float, stream: Stream, scale: float = 1.0, onto: Floats | None = None
) -> None:
    """Replace a flat array by `(values + N(0, deviation^2 I)) * scale`. Tails reach 9.3 deviations.

    With `onto`, that result is added there and the values become zero, all in one pass over memory.
    """
    if not (all_pairs := (len(values) + 1) // 2):
        return
    pairs = math.ceil(all_pairs / math.ceil(all_pairs / _MOST_PAIRS_PER_PIECE))
    bits, deviation, scale = np.empty((3, pairs), np.int32), float(deviation), float(scale)
    always_drawn, coarse, fine = bits[:2], bits[0], bits[2]
    for start in range(0, len(values), 2 * pairs):
        stream.fill(always_drawn)
        if reaches_tail := _least_magnitude(coarse) < _LEAST_COARSE_WORD:
            stream.fill(fine)
        piece = slice(start, start + 2 * pairs)
        drawn = bits if reaches_tail else always_drawn
        add_box_muller(drawn, values[piece], deviation, scale, None if onto is None else onto[piece])


@njit(cache=True)
def _least_magnitude(words: NDArray[np.int32]) -> np.int32:
    least = i32(0x7FFFFFFF)
    for i in range(len(words)):
        least = min(least, i32(words[i] & 0x7FFFFFFF))
    return least


@njit(inline="always")
def _sine_and_cosine(x: np.float32) -> tuple[np.float32, np.float32]:
    """Taylor series, exact to float32 within an eighth of a turn of zero."""
    z = x * x
    sine = x * (f32(1) + z * (f32(-1 / 6) + z * (f32(1 / 120) + z * (f32(-1 / 5040) + z * f32(1 / 362880)))))
    cosine = f32(1) + z * (f32(-1 / 2) + z * (f32(1 / 24) + z * (f32(-1 / 720) + z * f32(1 / 40320))))
    return sine, cosine


@njit(inline="always")
def _box_muller(coarse: np.int32, turn: np.int32, fine: np.int32) -> tuple[np.float32, np.float32]:
    """Two independent standard normals from three random words.

    The radius takes 62 bits of the first and third, since one word would cut the tails off at 6.7 deviations,
    which shows in delta. The second gives an angle within the first quadrant, and spare bits give the signs.
    """
    fraction = (f32(i32(fine & 0x7FFFFFFF)) + f32(0.5)) * f32(2.0**-31)
    uniform = (f32(i32(coarse & 0x7FFFFFFF)) + fraction) * f32(2.0**-31)
    radius_over_sqrt2 = np.sqrt(abs(log(uniform)))
    # The angle is measured from the quadrant's diagonal, where the series are short.
    sine, cosine = _sine_and_cosine(f32(turn) * f32(math.pi / 4 * 2.0**-31))
    along, across = radius_over_sqrt2 * (cosine - sine), radius_over_sqrt2 * (cosine + sine)
    return -along if coarse < 0 else along, -across if i32(turn & 1) else across


@njit(cache=True, fastmath={"contract"}, error_model="numpy")
def add_box_muller(
    bits: NDArray[np.int32], values: Floats, deviation: float, scale: float, onto: Floats | None
) -> None:
    """Column i of the bits noises value i of each half. An odd last value has a column to itself.

    Without a third row of bits, every fine word has its middle value.
    """
    coarse, turn, fine, has_fine, pairs = bits[0], bits[1], bits[-1], len(bits) > 2, len(values) // 2
    first, second, narrow_deviation, narrow_scale = values, values[pairs:], f32(deviation), f32(scale)
    first_onto, second_onto = (first, second) if onto is None else (onto, onto[pairs:])
    for i in range(pairs):
        along, across = _box_muller(coarse[i], turn[i], fine[i] if has_fine else _MIDDLE_OF_FINE_WORD)
        along = (first[i] + narrow_deviation * along) * narrow_scale
        across = (second[i] + narrow_deviation * across) * narrow_scale
        if onto is None:
            first[i], second[i] = along, across
        else:
            first_onto[i] += along
            second_onto[i] += across
            first[i] = second[i] = 0
    if len(values) % 2:
        along, _ = _box_muller(coarse[pairs], turn[pairs], fine[pairs] if has_fine else _MIDDLE_OF_FINE_WORD)
        along = (values[-1] + narrow_deviation * along) * narrow_scale
        values[-1] = 0
        first_onto[-1] += along
