"""Gaussian noise from a cryptographic stream, by a vectorised Box-Muller transform."""

import math
from typing import Any

import numpy as np
from numba import njit, types
from numba.extending import intrinsic
from numpy.typing import NDArray

from fedmeta.privacy.randomness import Stream

# The bits and values of one piece stay in cache between the cipher and the kernel.
_PAIRS_PER_PIECE = 4096

f32 = np.float32
i32 = np.int32


def add_gaussian(values: NDArray[np.float32], deviation: float, stream: Stream, scale: float = 1.0) -> None:
    """Replace a flat array by `(values + N(0, deviation^2 I)) * scale`. Tails reach 9.3 deviations."""
    bits = np.empty((3, min(_PAIRS_PER_PIECE, (len(values) + 1) // 2)), np.int32)
    normals = np.empty(2 * bits.shape[1], np.float32)
    for start in range(0, len(values), 2 * _PAIRS_PER_PIECE):
        stream.fill(bits)
        box_muller(bits, normals)
        _add_scaled(values[start : start + len(normals)], normals, f32(deviation), f32(scale))


def _reinterpret(source: Any, target: Any) -> Any:
    """A compiled function that reads a value's bits as another type, and that LLVM can vectorise."""

    def typed(_typing_context: Any, _value: Any) -> Any:
        def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
            return builder.bitcast(arguments[0], context.get_value_type(target))

        return target(source), emit

    return intrinsic(typed)


_bits_of = _reinterpret(types.float32, types.int32)
_float_of = _reinterpret(types.int32, types.float32)
_SQRT_HALF_BITS = 0x3F3504F3


@njit(inline="always")
def _log(x: np.float32) -> np.float32:
    """libm's log does not vectorise. This is 2 atanh((m - 1) / (m + 1)) for the mantissa m near 1."""
    shifted = i32(_bits_of(x) - _SQRT_HALF_BITS)
    mantissa = _float_of(i32((shifted & 0x7FFFFF) + _SQRT_HALF_BITS))
    s = (mantissa - f32(1)) / (mantissa + f32(1))
    z = s * s
    series = f32(2) + z * (f32(2 / 3) + z * (f32(2 / 5) + z * (f32(2 / 7) + z * f32(2 / 9))))
    return f32(f32(i32(shifted >> 23)) * f32(math.log(2)) + s * series)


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

    The radius takes 62 bits, since one word would cut the tails off at 6.7 deviations, which shows in
    delta. The third word gives an angle within the first quadrant, and the spare bits give the signs.
    """
    coarse, fine, turn = bits[0], bits[1], bits[2]
    first, second = normals[: len(turn)], normals[len(turn) :]
    for i in range(len(turn)):
        fraction = (f32(i32(fine[i] & 0x7FFFFFFF)) + f32(0.5)) * f32(2.0**-31)
        uniform = (f32(i32(coarse[i] & 0x7FFFFFFF)) + fraction) * f32(2.0**-31)
        radius_over_sqrt2 = np.sqrt(abs(_log(uniform)))
        # The angle is measured from the quadrant's diagonal, where the series are short.
        sine, cosine = _sine_and_cosine(f32(turn[i]) * f32(math.pi / 4 * 2.0**-31))
        along, across = radius_over_sqrt2 * (cosine - sine), radius_over_sqrt2 * (cosine + sine)
        first[i] = -along if coarse[i] < 0 else along
        second[i] = -across if fine[i] < 0 else across


@njit(cache=True, fastmath={"contract"})
def _add_scaled(
    values: NDArray[np.float32], normals: NDArray[np.float32], deviation: np.float32, scale: np.float32
) -> None:
    for i in range(len(values)):
        values[i] = (values[i] + deviation * normals[i]) * scale
