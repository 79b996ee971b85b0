"""The inner part of every matrix product: a tile of the result, whose sums fill the processor's registers.

Each entry is one chain of multiply-adds in a fixed order, so a row has the same bits whatever else is in its batch.
BLAS does not promise that, and the clip bound needs it.

If the left side is of int32, both sides hold pairs of bfloat16.
"""

from collections.abc import Callable, Iterator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from fedmeta.kernels.lanes import FLOATS_PER_LINE, REGISTER, WIDTH, Code, instruction
from fedmeta.kernels.pairs import sum_with_products

ROWS = 6
# A processor with the widest registers also has twice as many of them.
COLUMNS = 2 * WIDTH if REGISTER == 16 else WIDTH

_INDEX, _FLOATS = ir.IntType(64), ir.VectorType(ir.FloatType(), REGISTER)
_ZERO, _ONE = _INDEX(0), _INDEX(1)


@instruction(types.void)
def multiply_tile(code: Code, out: Any, corner: Any, left: Any, strip: Any, start: Any, adding: Any, walk: Any) -> None:
    """From its corner on, set up to `COLUMNS` columns of `out` to `start + left @ strip`, or add that to them.

    The rows of `strip` have `COLUMNS` values, and `start` is one such row, or None.
    `walk` is an address to prefetch, and how many bytes it moves with each term.
    """
    for tile in each_width(code, out, corner, left, strip, ROWS):
        if start[0] != types.none:
            tile.start_from(code.address(start, [_ZERO]))
        with cgutils.for_range(code.builder, code.shape(left)[1]) as term:
            tile.add_term(term.index)
            fetch(code, walk, term.index, FLOATS_PER_LINE)
        tile.put(tile.sums, adding[1])


def fetch(code: Code, walk: Any, turn: Any, floats: int) -> None:
    builder = code.builder
    address, step = cgutils.unpack_tuple(builder, walk[1])
    first = builder.inttoptr(builder.add(address, builder.mul(turn, step)), ir.FloatType().as_pointer())
    for offset in range(0, floats, FLOATS_PER_LINE):
        code.prefetch(builder.gep(first, [_INDEX(offset)]))


def each_width(code: Code, out: Any, corner: Any, left: Any, strip: Any, height: int) -> Iterator["Tile"]:
    """One branch of code for each number of registers that the columns left in `out` may need."""
    builder = code.builder
    first_row, column = cgutils.unpack_tuple(builder, corner[1])
    columns = code.least(builder.sub(code.shape(out)[1], column), _INDEX(COLUMNS))
    # Rows past the end repeat the last one, and store the same values again.
    last = builder.sub(code.shape(left)[0], _ONE)
    rows = [code.least(builder.add(first_row, _INDEX(i)), last) for i in range(height)]
    outs, done = [code.address(out, [row, column]) for row in rows], builder.append_basic_block()
    strip = code.cast(code.address(strip, [_ZERO, _ZERO]), ir.ArrayType(ir.FloatType(), COLUMNS))
    switch = builder.switch(builder.udiv(builder.sub(columns, _ONE), _INDEX(REGISTER)), done)
    for whole in range(COLUMNS // REGISTER):
        switch.add_case(_INDEX(whole), branch := builder.append_basic_block())
        builder.position_at_end(branch)
        yield Tile(code, (left, strip), rows, outs, whole + 1, builder.sub(columns, _INDEX(whole * REGISTER)))
        builder.branch(done)
    builder.position_at_end(done)


class Tile:
    """Writes the code for `width` registers a row, of which the last holds `rest` columns."""

    def __init__(
        self, code: Code, operands: tuple[Any, Any], rows: list[Any], outs: list[Any], width: int, rest: Any
    ) -> None:
        self._code, self._builder, self._width, self._rest = code, code.builder, width, rest
        (self._left, self._strip), self._rows, self._outs = operands, rows, outs
        self.sums = self.zeros()

    def zeros(self) -> list[Any]:
        """A variable for each register, row by row."""
        return [cgutils.alloca_once_value(self._builder, _FLOATS(None)) for _ in range(len(self._rows) * self._width)]

    def start_from(self, row: Any) -> None:
        for value, each in zip(self._loaded(row) * len(self._rows), self.sums, strict=True):
            self._builder.store(value, each)

    def add_term(self, term: Any, before_each: Callable[[int], None] = lambda _: None) -> None:
        code, builder, sums = self._code, self._builder, enumerate(self.sums)
        rights = self._loaded(builder.gep(self._strip, [term, _ZERO]))
        for row in self._rows:
            spread = code.repeat(
                builder.load(code.cast(code.address(self._left, [row, term]), ir.FloatType())), REGISTER
            )
            for right, (place, each) in zip(rights, sums, strict=False):
                before_each(place)
                builder.store(sum_with_products(code, self._left, spread, right, builder.load(each)), each)
        code.keep_order()

    def put(self, variables: list[Any], adding: Any) -> None:
        builder = self._builder
        with builder.if_else(builder.icmp_signed("==", self._rest, _INDEX(REGISTER)), likely=True) as (whole, part):
            with whole:
                self._put(variables, adding, None)
            with part:
                self._put(variables, adding, self._code.mask(self._rest, REGISTER))

    def _put(self, variables: list[Any], adding: Any, mask: Any) -> None:
        """All loads come before the stores, since a row may be repeated."""
        code, builder = self._code, self._builder
        addresses = [address for row in self._outs for address in self._addresses(row)]
        places = list(zip(variables, addresses, ([None] * (self._width - 1) + [mask]) * len(self._rows), strict=True))
        with builder.if_then(adding):
            for each, address, lanes in places:
                builder.store(builder.fadd(builder.load(each), code.load(address, _FLOATS, lanes, _FLOATS(None))), each)
        for each, address, lanes in places:
            code.store(builder.load(each), address, lanes)

    def _addresses(self, row: Any) -> list[Any]:
        return [self._builder.gep(row, [_INDEX(i * REGISTER)]) for i in range(self._width)]

    def _loaded(self, row: Any) -> list[Any]:
        return [self._code.load(address, _FLOATS) for address in self._addresses(row)]
