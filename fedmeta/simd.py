"""Float32 functions for numba kernels. libm's own would keep LLVM from vectorising the loops that call them."""

import math
from typing import Any

import numpy as np
from numba import njit, types
from numba.extending import intrinsic
from numpy.typing import NDArray

f32 = np.float32
i32 = np.int32
Floats = NDArray[np.float32]

# Sums may be reordered, which is what lets them vectorise. NaN and infinity keep their meaning.
SUMS_IN_ANY_ORDER = {"contract", "reassoc", "nsz"}

_SQRT_HALF_BITS = 0x3F3504F3
_LOG2_HIGH, _LOG2_LOW = 0.693359375, math.log(2) - 0.693359375
_LARGEST_EXPONENT = 80.0


def _reinterpret(source: Any, target: Any) -> Any:
    """A compiled function that reads a value's bits as another type."""

    def typed(_typing_context: Any, _value: Any) -> Any:
        def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
            return builder.bitcast(arguments[0], context.get_value_type(target))

        return target(source), emit

    return intrinsic(typed)


bits_of = _reinterpret(types.float32, types.int32)
float_of = _reinterpret(types.int32, types.float32)


@njit(inline="always")
def log(x: np.float32) -> np.float32:
    """For a normal, positive x: 2 atanh((m - 1) / (m + 1)) of its mantissa m near 1."""
    shifted = i32(bits_of(x) - _SQRT_HALF_BITS)
    mantissa = float_of(i32((shifted & 0x7FFFFF) + _SQRT_HALF_BITS))
    s = (mantissa - f32(1)) / (mantissa + f32(1))
    z = s * s
    series = f32(2) + z * (f32(2 / 3) + z * (f32(2 / 5) + z * (f32(2 / 7) + z * f32(2 / 9))))
    return f32(f32(i32(shifted >> 23)) * f32(math.log(2)) + s * series)


@njit(inline="always")
def _exponential(x: np.float32) -> tuple[np.float32, np.float32]:
    """e^x as `power * (1 + rest)`, with x held within 80 of zero. A NaN stays one."""
    x = f32(-_LARGEST_EXPONENT) if x < f32(-_LARGEST_EXPONENT) else x
    x = f32(_LARGEST_EXPONENT) if x > f32(_LARGEST_EXPONENT) else x
    doublings = np.rint(x * f32(1 / math.log(2)))
    r = x - doublings * f32(_LOG2_HIGH) - doublings * f32(_LOG2_LOW)
    rest = r + r * r * (f32(1 / 2) + r * (f32(1 / 6) + r * (f32(1 / 24) + r * (f32(1 / 120) + r * f32(1 / 720)))))
    # Adding 1.5 * 2^23 puts a small whole number in the low bits, without a conversion that NaN would upset.
    return float_of(i32(i32(bits_of(doublings + f32(1.5 * 2**23)) + 127) << 23)), rest


@njit(inline="always")
def exp(x: np.float32) -> np.float32:
    power, rest = _exponential(x)
    return f32(power + power * rest)


@njit(inline="always")
def sigmoid(x: np.float32) -> np.float32:
    return f32(f32(1) / (f32(1) + exp(-x)))


@njit(inline="always")
def tanh(x: np.float32) -> np.float32:
    power, rest = _exponential(x + x)
    above_one = (power - f32(1)) + power * rest
    return f32(above_one / (above_one + f32(2)))
