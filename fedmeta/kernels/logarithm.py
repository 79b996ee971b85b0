"""A float32 logarithm. libm's own would keep LLVM from vectorising the loops that call it."""

import math
from typing import Any

import numpy as np
from numba import njit, types
from numba.extending import intrinsic

f32 = np.float32
i32 = np.int32

_SQRT_HALF_BITS = 0x3F3504F3


def _reinterpret(source: Any, target: Any) -> Any:
    """A compiled function that reads a value's bits as another type."""

    def typed(_typing_context: Any, _value: Any) -> Any:
        def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
            return builder.bitcast(arguments[0], context.get_value_type(target))

        return target(source), emit

    return intrinsic(typed)


_bits_of = _reinterpret(types.float32, types.int32)
_float_of = _reinterpret(types.int32, types.float32)


@njit(inline="always")
def log(x: np.float32) -> np.float32:
    """For a normal, positive x: 2 atanh((m - 1) / (m + 1)) of its mantissa m near 1."""
    shifted = i32(_bits_of(x) - _SQRT_HALF_BITS)
    mantissa = _float_of(i32((shifted & 0x7FFFFF) + _SQRT_HALF_BITS))
    s = (mantissa - f32(1)) / (mantissa + f32(1))
    z = s * s
    series = f32(2) + z * (f32(2 / 3) + z * (f32(2 / 5) + z * (f32(2 / 7) + z * f32(2 / 9))))
    return f32(f32(i32(shifted >> 23)) * f32(math.log(2)) + s * series)
