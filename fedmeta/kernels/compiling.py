"""How kernels are compiled."""

import hashlib
import inspect
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np
from numba import njit, types
from numba.extending import intrinsic, is_jitted
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]
Integers = NDArray[np.int64]
Pairs = NDArray[np.int32]
"""Each holds two bfloat16."""
Terms = Floats | Pairs
Flag = bool | np.bool_
"""Pass `np.True_` or `np.False_`: numba would compile a routine again for each literal."""
Count = int | np.int64
"""Likewise, pass a constant as `np.int64`."""
Function = TypeVar("Function", bound=Callable[..., Any])
_FILES_OF_THIS_PACKAGE = set(Path(__file__).parent.rglob("*.py"))


def kernel(function: Function) -> Function:
    """Compiled at its first call, and kept on disk."""
    compiled: Any = njit(cache=True, error_model="numpy")(function)
    # numba watches the kernel's own file alone, and would run a routine's old code after `git pull`.
    routines = {Path(inspect.getfile(each.py_func)) for each in function.__globals__.values() if is_jitted(each)}
    index = compiled._cache._cache_file
    index._source_stamp = index._source_stamp, sorted(map(_digest, routines | _FILES_OF_THIS_PACKAGE))
    return cast(Function, compiled)


@cache
def _digest(file: Path) -> bytes:
    return hashlib.sha256(file.read_bytes()).digest()


def routine(function: Function, **options: Any) -> Function:
    """A part of kernels. It cannot allocate, and so need not count references to arrays."""
    options |= {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(Function, njit(error_model="numpy", **options)(function))


def inlined(function: Function) -> Function:
    """A routine whose results must stay in registers."""
    return routine(function, forceinline=True)


def reordering(function: Function) -> Function:
    """A routine whose sums may be taken in another order, which is the same at every call."""
    return routine(function, fastmath={"reassoc"})


def _set_vector_width(_typing: Any) -> Any:
    def emit(context: Any, builder: Any, _signature: Any, _arguments: Any) -> Any:
        # llvmlite's own `add` knows no attribute with a value.
        set.add(builder.function.attributes, '"prefer-vector-width"="512"')
        return context.get_dummy_value()

    return types.none(), emit


prefer_wide_vectors = cast(Callable[[], None], intrinsic(_set_vector_width))
"""For the loops of the function that calls it. On Intel's processors LLVM would use half of each register."""
