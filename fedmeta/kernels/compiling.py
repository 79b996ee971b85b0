"""How kernels are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
from numba import njit
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]
Integers = NDArray[np.int64]
Flag = bool | np.bool_
"""Pass `np.True_` or `np.False_`: numba would compile a routine again for each literal."""
Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compiled at its first call, and kept on disk."""
    return cast(Function, njit(cache=True, error_model="numpy")(function))


def routine(function: Function, **options: Any) -> Function:
    """A part of kernels. It cannot allocate, and so need not count references to arrays."""
    options |= {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(Function, njit(error_model="numpy", **options)(function))


def inlined(function: Function) -> Function:
    """A routine whose results must stay in registers."""
    return routine(function, forceinline=True)
