"""A row of floats that numba keeps in vector registers, with the usual operators.

LLVM maps it to whatever the processor has. Nothing here checks an index, and an array's last axis must be
contiguous. Every lane does the same arithmetic, so a value's bits never depend on its place in an array.
"""

import inspect
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

WIDTH = 32 if binding.get_host_cpu_features().get("avx512f") else 16
"""Two registers of a large x86 processor."""
BLOCK = 8
FLOATS_PER_LINE = 16

Lanes = Any
_INTEGER = ir.IntType(32)
_VECTOR, _INTEGERS = ir.VectorType(ir.FloatType(), WIDTH), ir.VectorType(_INTEGER, WIDTH)


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__("Lanes")


_LANES = _LanesType()
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


class _Code:
    """Writes LLVM instructions. Its operands are pairs of a numba type and a value."""

    def __init__(self, context: Any, builder: Any) -> None:
        self.context, self.builder = context, builder

    def call(self, name: str, result: Any, *arguments: Any, **options: Any) -> Any:
        kind = ir.FunctionType(result, [argument.type for argument in arguments])
        return self.builder.call(cgutils.get_or_insert_function(self.builder.module, kind, name), arguments, **options)

    def shuffle(self, first: Any, second: Any, order: list[int]) -> Any:
        return self.builder.shuffle_vector(first, second, ir.VectorType(_INTEGER, len(order))(order))

    def repeat(self, value: Any) -> Any:
        blank = ir.VectorType(value.type, WIDTH)(None)
        return self.shuffle(self.builder.insert_element(blank, value, _INTEGER(0)), blank, [0] * WIDTH)

    def lanes(self, operand: Any) -> Any:
        kind, value = operand
        return value if kind == _LANES else self.repeat(self.context.cast(self.builder, value, kind, types.float32))

    def place(self, array: Any, index: Any, down: int = 0) -> tuple[Any, Any]:
        """The address of an entry, or of one some rows down, and how many entries its row has from there on."""
        (kind, value), builder = array, self.builder
        parts = zip(cgutils.unpack_tuple(builder, index[1]), index[0], strict=True)
        at = [self.context.cast(builder, part, part_kind, types.intp) for part, part_kind in parts]
        at[0] = builder.add(at[0], at[0].type(down))
        fields = self.context.make_array(kind)(self.context, builder, value)
        left = builder.sub(cgutils.unpack_tuple(builder, fields.shape)[-1], at[-1])
        row = cgutils.get_item_pointer(self.context, builder, kind, fields, [*at[:-1], at[-1].type(0)])
        return builder.gep(row, [at[-1]]), left

    def cast(self, address: Any, kind: Any) -> Any:
        return self.builder.bitcast(address, kind.as_pointer())

    def is_whole(self, left: Any) -> Any:
        return self.builder.icmp_signed(">=", left, left.type(WIDTH))

    def mask(self, left: Any) -> Any:
        return self.builder.icmp_signed(
            "<", _INTEGERS(list(range(WIDTH))), self.repeat(self.builder.trunc(left, _INTEGER))
        )


def _instruction(result: Any) -> Callable[[Callable[..., Any]], Any]:
    """Makes `emit(code, *operands)` a function of those operands for compiled code."""

    def define(emit: Callable[..., Any]) -> Any:
        def typed(_typing_context: Any, *kinds: Any) -> Any:
            def lower(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
                value = emit(_Code(context, builder), *zip(kinds, values, strict=True))
                return context.get_dummy_value() if result == types.void else value

            return result(*kinds), lower

        vars(typed)["__signature__"] = inspect.signature(emit)
        return intrinsic(typed)

    return define


@_instruction(_LANES)
def filled(code: _Code, value: Any) -> Any:
    return code.lanes(value)


@_instruction(_LANES)
def spread(code: _Code, array: Any, index: Any) -> Any:
    """One entry in every lane."""
    return code.repeat(code.builder.load(code.place(array, index)[0]))


@_instruction(_LANES)
def load_whole(code: _Code, array: Any, index: Any) -> Any:
    return code.builder.load(code.cast(code.place(array, index)[0], _VECTOR), align=4)


@_instruction(_LANES)
def load(code: _Code, array: Any, index: Any, beyond: Any) -> Any:
    """The entries from `index` on. Lanes past the end of the row hold `beyond`."""
    (address, left), builder = code.place(array, index), code.builder
    address, result = code.cast(address, _VECTOR), cgutils.alloca_once(builder, _VECTOR)
    with builder.if_else(code.is_whole(left), likely=True) as (whole, part):
        with whole:
            builder.store(builder.load(address, align=4), result)
        with part:
            operands = (address, _INTEGER(4), code.mask(left), code.lanes(beyond))
            builder.store(code.call(f"llvm.masked.load.v{WIDTH}f32.p0", _VECTOR, *operands), result)
    return builder.load(result)


@_instruction(types.void)
def store(code: _Code, array: Any, index: Any, value: Any) -> None:
    """Lanes past the end of the row are dropped."""
    (address, left), builder, lanes = code.place(array, index), code.builder, code.lanes(value)
    address = code.cast(address, _VECTOR)
    with builder.if_else(code.is_whole(left), likely=True) as (whole, part):
        with whole:
            builder.store(lanes, address, align=4)
        with part:
            code.call(f"llvm.masked.store.v{WIDTH}f32.p0", ir.VoidType(), lanes, address, _INTEGER(4), code.mask(left))


@_instruction(types.void)
def transpose_block(code: _Code, target: Any, to: Any, source: Any, start: Any, adding: Any) -> None:
    """Write or add the transpose of a whole square of side `BLOCK`, by the shuffles that x86 has."""
    builder, kind = code.builder, ir.VectorType(ir.FloatType(), BLOCK)
    rows = [builder.load(code.cast(code.place(source, start, row)[0], kind), align=4) for row in range(BLOCK)]
    for distance, low, offset in (
        (1, [0, 8, 1, 9, 4, 12, 5, 13], 2),
        (2, [0, 1, 8, 9, 4, 5, 12, 13], 2),
        (4, [0, 1, 2, 3, 8, 9, 10, 11], 4),
    ):
        for row in (row for row in range(BLOCK) if not row & distance):
            pair, high = (rows[row], rows[row + distance]), [lane + offset for lane in low]
            rows[row], rows[row + distance] = code.shuffle(*pair, low), code.shuffle(*pair, high)
    for row, column in zip((0, 2, 1, 3, 4, 6, 5, 7), rows, strict=True):
        address = code.cast(code.place(target, to, row)[0], kind)
        total = builder.fadd(builder.load(address, align=4), column)
        builder.store(builder.select(adding[1], total, column), address, align=4)


@_instruction(types.void)
def prefetch(code: _Code, array: Any, index: Any) -> None:
    """Start to fetch an entry into the second cache. The index may be past the array's end."""
    address = code.cast(code.place(array, index)[0], ir.IntType(8))
    code.call("llvm.prefetch.p0", ir.VoidType(), address, _INTEGER(0), _INTEGER(2), _INTEGER(1))


@_instruction(types.void)
def keep_order(code: _Code) -> None:
    """LLVM would hoist the loads of a loop's next turn, run out of registers, and halve the speed."""
    code.builder.asm(ir.FunctionType(ir.VoidType(), []), "", "~{memory}", [], side_effect=True)


@_instruction(_LANES)
def multiply_add(code: _Code, first: Any, second: Any, addend: Any) -> Any:
    return code.call(f"llvm.fmuladd.v{WIDTH}f32", _VECTOR, *map(code.lanes, (first, second, addend)))


@_instruction(_LANES)
def where_below(code: _Code, value: Any, bound: Any, below: Any, otherwise: Any) -> Any:
    """A NaN is not below anything."""
    is_below = code.builder.fcmp_ordered("<", code.lanes(value), code.lanes(bound))
    return code.builder.select(is_below, code.lanes(below), code.lanes(otherwise))


@_instruction(_LANES)
def low_bits_as_exponent(code: _Code, value: Any) -> Any:
    builder = code.builder
    return builder.bitcast(builder.shl(builder.bitcast(value[1], _INTEGERS), _INTEGERS([23] * WIDTH)), _VECTOR)


@_instruction(types.float32)
def total(code: _Code, value: Any) -> Any:
    start = ir.FloatType()(-0.0)
    return code.call(f"llvm.vector.reduce.fadd.v{WIDTH}f32", ir.FloatType(), start, value[1], fastmath=("reassoc",))


@_instruction(types.float32)
def highest(code: _Code, value: Any) -> Any:
    return code.call(f"llvm.vector.reduce.fmax.v{WIDTH}f32", ir.FloatType(), value[1])


def _define_operator(function: Callable[..., Any], name: str) -> None:
    def result_type(first: Any, second: Any) -> Any:
        return _LANES if _LANES in (first, second) else None

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = map(_Code(context, builder).lanes, zip(signature.args, values, strict=True))
        return getattr(builder, name)(*operands, flags=("contract",))

    type_callable(function)(lambda _context: result_type)
    for kinds in ((_LanesType, _LanesType), (_LanesType, types.Number), (types.Number, _LanesType)):
        lower_builtin(function, *kinds)(lower)


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")
