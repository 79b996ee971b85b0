"""A row of floats that numba keeps in vector registers, with the usual operators.

LLVM maps it to whatever the processor has. Nothing here checks an index, and an array's last axis must be
contiguous. Every lane does the same arithmetic, so a value's bits never depend on its place in an array.
"""

import inspect
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

_CHOSEN = vars(config)["CPU_FEATURES"]
FEATURES = set((get_host_cpu_features() if _CHOSEN is None else _CHOSEN).split(","))
"""Those that numba compiles for."""
WIDTH = 32 if "+avx512f" in FEATURES else 16
"""Two registers of a large x86 processor."""
REGISTER = WIDTH // 2
FLOATS_PER_LINE = 16

Lanes = Any
_INTEGER = ir.IntType(32)
_VECTOR, _INTEGERS = ir.VectorType(ir.FloatType(), WIDTH), ir.VectorType(_INTEGER, WIDTH)


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__("Lanes")


LANES = _LanesType()
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


class Code:
    """Writes LLVM instructions. Its operands are pairs of a numba type and a value."""

    def __init__(self, context: Any, builder: Any) -> None:
        self.context, self.builder = context, builder

    def call(self, name: str, result: Any, *arguments: Any, **options: Any) -> Any:
        kind = ir.FunctionType(result, [argument.type for argument in arguments])
        return self.builder.call(cgutils.get_or_insert_function(self.builder.module, kind, name), arguments, **options)

    def shuffle(self, first: Any, second: Any, order: list[int]) -> Any:
        return self.builder.shuffle_vector(first, second, ir.VectorType(_INTEGER, len(order))(order))

    def repeat(self, value: Any, width: int = WIDTH) -> Any:
        blank = ir.VectorType(value.type, width)(None)
        return self.shuffle(self.builder.insert_element(blank, value, _INTEGER(0)), blank, [0] * width)

    def shape(self, array: Any) -> Any:
        return cgutils.unpack_tuple(self.builder, self._fields(array).shape)

    def least(self, first: Any, second: Any) -> Any:
        return self.builder.select(self.builder.icmp_signed("<", first, second), first, second)

    def load(self, address: Any, kind: Any, mask: Any = None, otherwise: Any = None) -> Any:
        if mask is None:
            return self.builder.load(self.cast(address, kind), align=4)
        operands = (self.cast(address, kind), _INTEGER(4), mask, otherwise)
        return self.call(f"llvm.masked.load.v{kind.count}f32.p0", kind, *operands)

    def store(self, value: Any, address: Any, mask: Any = None) -> None:
        address = self.cast(address, value.type)
        if mask is None:
            self.builder.store(value, address, align=4)
        else:
            self.call(f"llvm.masked.store.v{value.type.count}f32.p0", ir.VoidType(), value, address, _INTEGER(4), mask)

    def address(self, array: Any, at: list[Any]) -> Any:
        return cgutils.get_item_pointer(self.context, self.builder, array[0], self._fields(array), at)

    def _fields(self, array: Any) -> Any:
        return self.context.make_array(array[0])(self.context, self.builder, array[1])

    def multiply_add(self, first: Any, second: Any, addend: Any) -> Any:
        return self.call(f"llvm.fmuladd.v{first.type.count}f32", first.type, first, second, addend)

    def prefetch(self, address: Any) -> None:
        self.call("llvm.prefetch.p0", ir.VoidType(), self.cast(address, ir.IntType(8)), *map(_INTEGER, (0, 2, 1)))

    def keep_order(self) -> None:
        """LLVM would hoist the loads of a loop's next turn, run out of registers, and halve the speed."""
        self.builder.asm(ir.FunctionType(ir.VoidType(), []), "", "~{memory}", [], side_effect=True)

    def keep_in_memory(self, variable: Any) -> None:
        """Its stores then stay where they are written. LLVM's own spills would come all at once."""
        self.builder.asm(ir.FunctionType(ir.VoidType(), [variable.type]), "", "r", [variable], side_effect=True)

    def lanes(self, operand: Any) -> Any:
        kind, value = operand
        return value if kind == LANES else self.repeat(self.context.cast(self.builder, value, kind, types.float32))

    def place(self, array: Any, index: Any, down: int = 0) -> tuple[Any, Any]:
        """The address of an entry, or of one some rows down, and how many entries its row has from there on."""
        builder = self.builder
        parts = zip(cgutils.unpack_tuple(builder, index[1]), index[0], strict=True)
        at = [self.context.cast(builder, part, part_kind, types.intp) for part, part_kind in parts]
        at[0] = builder.add(at[0], at[0].type(down))
        row = self.address(array, [*at[:-1], at[-1].type(0)])
        return builder.gep(row, [at[-1]]), builder.sub(self.shape(array)[-1], at[-1])

    def cast(self, address: Any, kind: Any) -> Any:
        return self.builder.bitcast(address, kind.as_pointer())

    def is_whole(self, left: Any) -> Any:
        return self.builder.icmp_signed(">=", left, left.type(WIDTH))

    def mask(self, count: Any, width: int = WIDTH) -> Any:
        """For the first `count` lanes."""
        places = ir.VectorType(_INTEGER, width)(list(range(width)))
        return self.builder.icmp_signed("<", places, self.repeat(self.builder.trunc(count, _INTEGER), width))


def instruction(result: Any) -> Callable[[Callable[..., Any]], Any]:
    """Makes `emit(code, *operands)` a function of those operands for compiled code."""

    def define(emit: Callable[..., Any]) -> Any:
        def typed(_typing_context: Any, *kinds: Any) -> Any:
            def lower(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
                value = emit(Code(context, builder), *zip(kinds, values, strict=True))
                return context.get_dummy_value() if result == types.void else value

            return result(*kinds), lower

        vars(typed)["__signature__"] = inspect.signature(emit)
        return intrinsic(typed)

    return define


@instruction(LANES)
def filled(code: Code, value: Any) -> Any:
    return code.lanes(value)


@instruction(LANES)
def load_whole(code: Code, array: Any, index: Any) -> Any:
    return code.load(code.place(array, index)[0], _VECTOR)


@instruction(LANES)
def load(code: Code, array: Any, index: Any, beyond: Any) -> Any:
    """The entries from `index` on. Lanes past the end of the row hold `beyond`."""
    (address, left), builder = code.place(array, index), code.builder
    result = cgutils.alloca_once(builder, _VECTOR)
    with builder.if_else(code.is_whole(left), likely=True) as (whole, part):
        with whole:
            builder.store(code.load(address, _VECTOR), result)
        with part:
            builder.store(code.load(address, _VECTOR, code.mask(left), code.lanes(beyond)), result)
    return builder.load(result)


@instruction(types.void)
def store(code: Code, array: Any, index: Any, value: Any) -> None:
    """Lanes past the end of the row are dropped."""
    (address, left), builder, lanes = code.place(array, index), code.builder, code.lanes(value)
    with builder.if_else(code.is_whole(left), likely=True) as (whole, part):
        with whole:
            code.store(lanes, address)
        with part:
            code.store(lanes, address, code.mask(left))


@instruction(types.void)
def prefetch(code: Code, array: Any, index: Any) -> None:
    """Start to fetch an entry into the second cache. The index may be past the array's end."""
    code.prefetch(code.place(array, index)[0])


@instruction(LANES)
def multiply_add(code: Code, first: Any, second: Any, addend: Any) -> Any:
    return code.multiply_add(*map(code.lanes, (first, second, addend)))


@instruction(LANES)
def where_below(code: Code, value: Any, bound: Any, below: Any, otherwise: Any) -> Any:
    """A NaN is not below anything."""
    is_below = code.builder.fcmp_ordered("<", code.lanes(value), code.lanes(bound))
    return code.builder.select(is_below, code.lanes(below), code.lanes(otherwise))


@instruction(LANES)
def low_bits_as_exponent(code: Code, value: Any) -> Any:
    builder = code.builder
    return builder.bitcast(builder.shl(builder.bitcast(value[1], _INTEGERS), _INTEGERS([23] * WIDTH)), _VECTOR)


@instruction(types.float32)
def total(code: Code, value: Any) -> Any:
    start = ir.FloatType()(-0.0)
    return code.call(f"llvm.vector.reduce.fadd.v{WIDTH}f32", ir.FloatType(), start, value[1], fastmath=("reassoc",))


@instruction(types.float32)
def highest(code: Code, value: Any) -> Any:
    return code.call(f"llvm.vector.reduce.fmax.v{WIDTH}f32", ir.FloatType(), value[1])


def _define_operator(function: Callable[..., Any], name: str) -> None:
    def result_type(first: Any, second: Any) -> Any:
        return LANES if LANES in (first, second) else None

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = map(Code(context, builder).lanes, zip(signature.args, values, strict=True))
        return getattr(builder, name)(*operands, flags=("contract",))

    type_callable(function)(lambda _context: result_type)
    for kinds in ((_LanesType, _LanesType), (_LanesType, types.Number), (types.Number, _LanesType)):
        lower_builtin(function, *kinds)(lower)


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")
