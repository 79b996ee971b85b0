"""A tile of a clipped sum. Each record's positions are summed on their own before they meet the other records'."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from fedmeta.kernels.lanes import REGISTER, Code, instruction
from fedmeta.kernels.tiles import COLUMNS, ROWS, Tile, each_width, fetch

# With two sums an entry, half the rows fit. A narrow tile needs all six to hide the latency, and stores its totals.
_TOTALS_FIT = REGISTER == 16
ROWS_BY_RECORD = 3 if _TOTALS_FIT else ROWS

_ZERO, _ONE, _TWO = map(ir.IntType(64), range(3))


class _Totals:
    """Writes the code that moves a finished record's sums out of a tile, times its factor."""

    def __init__(self, code: Code, tile: Tile, factors: Any) -> None:
        self._code, self._sums, self._factors = code, tile.sums, factors
        self._factor = cgutils.alloca_once_value(code.builder, ir.FloatType()(1))
        self.variables = tile.zeros()

    def expect(self, record: Any) -> None:
        """The sums that are taken next will be this record's."""
        if self._factors[0] != types.none:
            builder = self._code.builder
            builder.store(builder.load(self._code.address(self._factors, [record])), self._factor)

    def take(self, place: int, leaving: float = 0.0) -> None:
        code, builder, own, total = self._code, self._code.builder, self._sums[place], self.variables[place]
        factor = code.repeat(builder.load(self._factor), REGISTER)
        builder.store(code.multiply_add(factor, builder.load(own), builder.load(total)), total)
        builder.store(factor.type([leaving] * REGISTER), own)

    def take_all(self) -> None:
        for place in range(len(self._sums)):
            self.take(place)


@instruction(types.void)
def multiply_tile_by_record(
    code: Code, out: Any, corner: Any, left: Any, strip: Any, positions: Any, factors: Any, walk: Any
) -> None:
    """Set a tile to `left @ strip`, record by record. `walk` moves with each record.

    Positions may be far above the clip and cancel. Added to the running sum, they would round the other records.
    Each record's sum is multiplied by its factor, unless `factors` is None.
    """
    add_records = _add_records_in_registers if _TOTALS_FIT else _add_records_through_memory
    for tile in each_width(code, out, corner, left, strip, ROWS_BY_RECORD):
        totals = _Totals(code, tile, factors)
        add_records(code, tile, totals, (code.shape(left)[1], positions[1]), walk)
        tile.put(totals.variables, cgutils.false_bit)


def _add_records_in_registers(code: Code, tile: Tile, totals: _Totals, terms: tuple[Any, Any], walk: Any) -> None:
    """`terms` counts those of all records, and those of one."""
    builder, positions = code.builder, terms[1]
    with cgutils.for_range_slice(builder, _ZERO, *terms) as (first, record):
        # Two terms a turn: with so few sums, the loop's own instructions would slow it.
        odd, end = builder.and_(positions, _ONE), builder.add(first, positions)
        with builder.if_then(cgutils.is_not_null(builder, odd)):
            tile.add_term(first)
        with cgutils.for_range_slice(builder, builder.add(first, odd), end, _TWO) as (term, _):
            tile.add_term(term)
            tile.add_term(builder.add(term, _ONE))
        totals.expect(record)
        totals.take_all()
        fetch(code, walk, record, COLUMNS)


def _add_records_through_memory(code: Code, tile: Tile, totals: _Totals, terms: tuple[Any, Any], walk: Any) -> None:
    """A record's sums leave one by one among the next record's first products, which hide the time that takes."""
    builder = code.builder

    def make_room(place: int) -> None:
        # Adding to minus zero changes no bit, so the next multiply-add becomes a product and needs no register.
        totals.take(place, leaving=-0.0)
        code.keep_order()

    for each in totals.variables:
        code.keep_in_memory(each)
    with cgutils.for_range_slice(builder, _ZERO, *terms) as (first, record):
        tile.add_term(first, before_each=make_room)
        totals.expect(record)
        fetch(code, walk, record, COLUMNS)
        second, end = builder.add(first, _ONE), builder.add(first, terms[1])
        with cgutils.for_range_slice(builder, second, end, _ONE) as (term, _):
            tile.add_term(term)
    totals.take_all()
