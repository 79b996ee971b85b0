"""A float32 logarithm. libm's own would keep LLVM from vectorising the loops that call it."""

import math

import numpy as np
from numba import njit

f32 = np.float32
i32 = np.int32

_SQRT_HALF_BITS = 0x3F3504F3


@njit(inline="always")
def log(x: np.float32) -> np.float32:
    """For a normal, positive x: 2 atanh((m - 1) / (m + 1)) of its mantissa m near 1."""
    shifted = i32(f32(x).view(i32) - _SQRT_HALF_BITS)
    mantissa = i32((shifted & 0x7FFFFF) + _SQRT_HALF_BITS).view(f32)
    s = (mantissa - f32(1)) / (mantissa + f32(1))
    z = s * s
    series = f32(2) + z * (f32(2 / 3) + z * (f32(2 / 5) + z * (f32(2 / 7) + z * f32(2 / 9))))
    return f32(f32(i32(shifted >> 23)) * f32(math.log(2)) + s * series)
