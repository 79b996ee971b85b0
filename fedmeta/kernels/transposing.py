"""Transposes, a square of registers at a time."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from fedmeta.kernels.compiling import Flag, Terms, routine
from fedmeta.kernels.lanes import REGISTER, Code, instruction

_FLOATS = ir.VectorType(ir.FloatType(), REGISTER)


@routine
def transpose(target: Terms, source: Terms, adding: Flag) -> None:
    """Write or add as much of the source's transpose as fits."""
    rows, columns = min(len(source), target.shape[1]), min(source.shape[1], len(target))
    for row in range(0, rows, REGISTER):
        for column in range(0, columns, REGISTER):
            size = min(rows - row, REGISTER), min(columns - column, REGISTER)
            if size == (REGISTER, REGISTER):
                _transpose_square(target, (column, row), source, (row, column), adding, None)
            else:
                _transpose_square(target, (column, row), source, (row, column), adding, size)


@instruction(types.void)
def _transpose_square(code: Code, target: Any, to: Any, source: Any, start: Any, adding: Any, size: Any) -> None:
    """`size` has the source's rows and columns, unless the square is whole."""
    builder, zeros = code.builder, _FLOATS(None)
    height, width = (None, None) if size[0] == types.none else cgutils.unpack_tuple(builder, size[1])

    def mask(line: int, lines: Any, length: Any) -> Any:
        if lines is None:
            return None
        return code.mask(
            builder.select(builder.icmp_signed(">", lines, lines.type(line)), length, length.type(0)), REGISTER
        )

    rows = [code.load(code.place(source, start, i)[0], _FLOATS, mask(i, height, width), zeros) for i in range(REGISTER)]
    # Each stage swaps the off-diagonal blocks of its side.
    for side in (1 << stage for stage in range(REGISTER.bit_length() - 1)):
        upper = [REGISTER + lane - side if lane & side else lane for lane in range(REGISTER)]
        lower = [lane + side for lane in upper]
        for i in (i for i in range(REGISTER) if not i & side):
            pair = rows[i], rows[i + side]
            rows[i], rows[i + side] = code.shuffle(*pair, upper), code.shuffle(*pair, lower)
    places = [(code.place(target, to, i)[0], mask(i, width, height)) for i in range(REGISTER)]
    with builder.if_else(adding[1]) as (add, write):
        with add:
            for values, (address, lanes) in zip(rows, places, strict=True):
                code.store(builder.fadd(code.load(address, _FLOATS, lanes, zeros), values), address, lanes)
        with write:
            for values, (address, lanes) in zip(rows, places, strict=True):
                code.store(values, address, lanes)
