"""Gaussian noise from a cryptographic stream, by a vectorised Box-Muller transform."""

import math

import numpy as np
from numba import njit
from numpy.typing import NDArray

from fedmeta.privacy.randomness import Stream
from fedmeta.simd import f32, i32, log

# The bits and values of one piece stay in cache between the cipher and the kernel.
_PAIRS_PER_PIECE = 16_384
# One word resolves the radius finely out to 5 deviations. A piece that reaches further draws a second one.
_LEAST_COARSE_WORD = 1 << 12
_MIDDLE_OF_FINE_WORD = 1 << 30


def add_gaussian(values: NDArray[np.float32], deviation: float, stream: Stream, scale: float = 1.0) -> None:
    """Replace a flat array by `(values + N(0, deviation^2 I)) * scale`. Tails reach 9.3 deviations."""
    bits = np.empty((3, min(_PAIRS_PER_PIECE, (len(values) + 1) // 2)), np.int32)
    normals = np.empty(2 * bits.shape[1], np.float32)
    always_drawn, coarse, fine = bits[:2], bits[0], bits[2]
    fine[:] = _MIDDLE_OF_FINE_WORD
    for start in range(0, len(values), 2 * _PAIRS_PER_PIECE):
        stream.fill(always_drawn)
        if reaches_tail := _least_magnitude(coarse) < _LEAST_COARSE_WORD:
            stream.fill(fine)
        box_muller(bits, normals)
        _add_scaled(values[start : start + len(normals)], normals, float(deviation), float(scale))
        if reaches_tail:
            fine[:] = _MIDDLE_OF_FINE_WORD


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


@njit(cache=True, fastmath={"contract"}, error_model="numpy")
def box_muller(bits: NDArray[np.int32], normals: NDArray[np.float32]) -> None:
    """Turn each column of three random words into two independent standard normals.

    The radius takes 62 bits of the first and third, since one word would cut the tails off at 6.7 deviations,
    which shows in delta. The second gives an angle within the first quadrant, and spare bits give the signs.
    """
    coarse, turn, fine = bits[0], bits[1], bits[2]
    first, second = normals[: len(turn)], normals[len(turn) :]
    for i in range(len(turn)):
        fraction = (f32(i32(fine[i] & 0x7FFFFFFF)) + f32(0.5)) * f32(2.0**-31)
        uniform = (f32(i32(coarse[i] & 0x7FFFFFFF)) + fraction) * f32(2.0**-31)
        radius_over_sqrt2 = np.sqrt(abs(log(uniform)))
        # The angle is measured from the quadrant's diagonal, where the series are short.
        sine, cosine = _sine_and_cosine(f32(turn[i]) * f32(math.pi / 4 * 2.0**-31))
        along, across = radius_over_sqrt2 * (cosine - sine), radius_over_sqrt2 * (cosine + sine)
        first[i] = -along if coarse[i] < 0 else along
        second[i] = -across if i32(turn[i] & 1) else across


@njit(cache=True, fastmath={"contract"})
def _add_scaled(values: NDArray[np.float32], normals: NDArray[np.float32], deviation: float, scale: float) -> None:
    narrow_deviation, narrow_scale = f32(deviation), f32(scale)
    for i in range(len(values)):
        values[i] = (values[i] + narrow_deviation * normals[i]) * narrow_scale
