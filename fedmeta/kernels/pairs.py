"""Lanes that each hold two bfloat16. An array of them has the type int32."""

from typing import Any

from llvmlite import ir
from numba import types

from fedmeta.kernels.lanes import FEATURES, LANES, REGISTER, Code, instruction

_HAS_INSTRUCTION = {"+avx512f", "+avx512bf16"} <= FEATURES
HAS_QUICK_PAIRS = _HAS_INSTRUCTION and "+sse4a" in FEATURES
"""Whether it multiplies a pair as quickly as one float. Only AMD's processors do, and only they have SSE4a."""
_UPPER_HALF, _HALF_A_STEP, _A_NAN = -(2**16), 2**15, -1


def sum_with_products(code: Code, array: Any, first: Any, second: Any, addend: Any) -> Any:
    """Of values from this array, be they floats or pairs. Each addition rounds to float32."""
    if array[0].dtype != types.int32:
        return code.multiply_add(first, second, addend)
    builder, both = code.builder, (_bits(code, first), _bits(code, second))
    if not _HAS_INSTRUCTION:
        for shift in (0, 16):
            halves = (builder.and_(builder.shl(each, _all(each, shift)), _all(each, _UPPER_HALF)) for each in both)
            left, right = (builder.bitcast(each, addend.type) for each in halves)
            addend = code.multiply_add(left, right, addend)
        return addend
    sums = []
    for start in range(0, addend.type.count, REGISTER):
        own, *pairs = (code.shuffle(each, each, list(range(start, start + REGISTER))) for each in (addend, *both))
        sums.append(code.call("llvm.x86.avx512bf16.dpbf16ps.512", own.type, own, *pairs))
    return code.shuffle(sums[0], sums[-1], list(range(addend.type.count)))


@instruction(LANES)
def add_products(code: Code, array: Any, first: Any, second: Any, addend: Any) -> Any:
    return sum_with_products(code, array, first[1], second[1], addend[1])


@instruction(LANES)
def paired(code: Code, lower: Any, upper: Any) -> Any:
    """Each is rounded to the nearest bfloat16.

    Rounding its bits could turn a NaN into a number, by a payload that depends on its row in the batch.
    """
    builder, rounded = code.builder, []
    for values in (lower[1], upper[1]):
        nudged = builder.add(_bits(code, values), _all(values, _HALF_A_STEP))
        rounded.append(builder.select(builder.fcmp_unordered("uno", values, values), _all(values, _A_NAN), nudged))
    return _upper_halves(code, *rounded)


@instruction(LANES)
def regrouped(code: Code, first: Any, second: Any, of_upper: Any) -> Any:
    """Of two pairs, the lower values as a pair, or the upper ones."""
    shift = code.builder.select(of_upper[1], _all(first[1], 0), _all(first[1], 16))
    return _upper_halves(code, *(code.builder.shl(_bits(code, each[1]), shift) for each in (first, second)))


@instruction(LANES)
def unpaired(code: Code, pairs: Any, upper: Any) -> Any:
    """The lower values as floats, or the upper ones."""
    builder, bits = code.builder, _bits(code, pairs[1])
    chosen = builder.select(upper[1], builder.and_(bits, _all(bits, _UPPER_HALF)), builder.shl(bits, _all(bits, 16)))
    return builder.bitcast(chosen, pairs[1].type)


def _upper_halves(code: Code, first: Any, second: Any) -> Any:
    builder = code.builder
    both = builder.or_(builder.lshr(first, _all(first, 16)), builder.and_(second, _all(second, _UPPER_HALF)))
    return builder.bitcast(both, ir.VectorType(ir.FloatType(), both.type.count))


def _bits(code: Code, floats: Any) -> Any:
    return code.builder.bitcast(floats, _all(floats, 0).type)


def _all(like: Any, number: int) -> Any:
    return ir.VectorType(ir.IntType(32), like.type.count)([number] * like.type.count)
