"""Intel's matrix unit, which multiplies tiles of pairs of bfloat16 and sums in float32.

An entry of a result depends on its own row and column alone, so a row has the same bits in any batch.
"""

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from fedmeta.kernels.compiling import Count
from fedmeta.kernels.lanes import FEATURES, Code, instruction
from fedmeta.kernels.tiles import COLUMNS, fetch

HAS_AMX = {"+avx512f", "+amx-tile", "+amx-bf16"} <= FEATURES and sys.platform == "linux"
SIDE = 16
"""The most rows and columns of a tile, and so also the most pairs that the unit adds in one turn."""

_ARCH_PRCTL, _REQUEST_PERMISSION, _TILE_DATA = 158, 0x1023, 18
# Until Linux has made room for the unit's registers, its first instruction ends the process.
MAY_USE_AMX = HAS_AMX and ctypes.CDLL(None).syscall(_ARCH_PRCTL, _REQUEST_PERMISSION, _TILE_DATA) == 0

_BYTE, _SHORT, _INDEX, _ROW = ir.IntType(8), ir.IntType(16), ir.IntType(64), ir.VectorType(ir.FloatType(), SIDE)
_ZERO, _ROW_BYTES = _INDEX(0), _INDEX(4 * SIDE)
_SUMS, _LEFT, _RIGHT = (0, 1, 2, 3), (4, 5), (6, 7)
_PALETTE_AT, _BYTES_AT, _ROWS_AT, _SETTINGS_BYTES = 0, 16, 48, 64

Matrix = tuple[Count, int]
"""The address of its corner, and the bytes between its rows."""


@instruction(types.void)
def shape_tiles(code: Code, rows: Any, columns: Any, terms: Any) -> None:
    """For all later products. It takes as long as a dozen turns."""
    builder = code.builder
    settings = cgutils.alloca_once(builder, _BYTE, size=_SETTINGS_BYTES)
    cgutils.memset(builder, settings, _INDEX(_SETTINGS_BYTES), 0)

    def put(kind: Any, place: int, value: Any) -> None:
        builder.store(builder.trunc(value, kind), code.cast(builder.gep(settings, [_INDEX(place)]), kind), align=1)

    put(_BYTE, _PALETTE_AT, _INDEX(1))
    for tile in (*_SUMS, *_LEFT, *_RIGHT):
        put(_BYTE, _ROWS_AT + tile, (terms if tile in _RIGHT else rows)[1])
        put(_SHORT, _BYTES_AT + 2 * tile, builder.mul((terms if tile in _LEFT else columns)[1], _INDEX(4)))
    code.call("llvm.x86.ldtilecfg", ir.VoidType(), settings)


@instruction(types.void)
def release_tiles(code: Code) -> None:
    """Spares the system saving them whenever it switches threads."""
    code.call("llvm.x86.tilerelease", ir.VoidType())


@instruction(types.void)
def multiply_block(code: Code, out: Any, start: Any, left: Any, right: Any, last_corner: Any, turns: Any) -> None:
    """Set two tiles by two to `start + left @ right`, in turns of `SIDE` terms. A start at address 0 is zero.

    The tiles may overlap, since all of `start` is read before `out` is written.
    """
    builder = code.builder
    rows, columns = ((_ZERO, each) for each in cgutils.unpack_tuple(builder, last_corner[1]))
    corners = list(zip(_SUMS, product(rows, columns), strict=True))
    with builder.if_else(cgutils.is_null(builder, builder.extract_value(start[1], 0))) as (from_zero, from_start):
        with from_zero:
            for tile in _SUMS:
                _on_tiles(code, "tilezero", tile)
        with from_start:
            for tile, corner in corners:
                _move(code, "load", tile, start[1], *corner)
    with cgutils.for_range(builder, turns[1]) as turn:
        term = builder.mul(turn.index, _INDEX(SIDE))
        for tile, (i, j) in zip(_SUMS, product(range(2), repeat=2), strict=True):
            if not j:
                _move(code, "load", _LEFT[i], left[1], rows[i], term)
            if not i:
                _move(code, "load", _RIGHT[j], right[1], term, columns[j])
            _on_tiles(code, "tdpbf16ps", tile, _LEFT[i], _RIGHT[j])
    for tile, corner in corners:
        _move(code, "store", tile, out[1], *corner)


@instruction(types.void)
def multiply_rows_by_record(code: Code, out: Any, left: Any, right: Any, turns: Any, factors: Any, walk: Any) -> None:
    """Set `SIDE` rows of a strip to `left @ right`, where each record's terms are summed on their own, and then scaled.

    `turns` are those of a record, and the terms in each. A step is one record's part of one tile, and moves `walk`.
    Its sum reaches the vector registers through memory. Each stage is two steps behind the last, so that none waits.
    """
    builder, records, ring = code.builder, code.shape(factors)[0], len(_SUMS)
    (count, terms), steps = cgutils.unpack_tuple(builder, turns[1]), builder.mul(records, _INDEX(COLUMNS // SIDE))
    finished = [cgutils.alloca_once(builder, _ROW, size=SIDE) for _ in _SUMS]
    totals = [cgutils.alloca_once_value(builder, _ROW(None)) for _ in range(SIDE)]
    multiplying, adding = _Place(builder, records), _Place(builder, records)

    def multiply(step: Any, slot: int) -> None:
        with multiplying.step() as (record, column):
            _on_tiles(code, "tilezero", _SUMS[slot])
            with cgutils.for_range(builder, count) as turn:
                term = builder.mul(builder.add(builder.mul(record, count), turn.index), terms)
                _move(code, "load", _LEFT[slot % 2], left[1], _ZERO, term)
                _move(code, "load", _RIGHT[slot % 2], right[1], term, column)
                _on_tiles(code, "tdpbf16ps", _SUMS[slot], _LEFT[slot % 2], _RIGHT[slot % 2])
        fetch(code, walk, step, COLUMNS)

    def put_aside(_step: Any, slot: int) -> None:
        code.call("llvm.x86.tilestored64", ir.VoidType(), _BYTE(slot), code.cast(finished[slot], _BYTE), _ROW_BYTES)

    def add(_step: Any, slot: int) -> None:
        with adding.step() as (record, column):
            factor = code.repeat(builder.load(code.address(factors, [record])), SIDE)
            for row, total in enumerate(totals):
                own = builder.load(builder.gep(finished[slot], [_INDEX(row)]))
                builder.store(code.multiply_add(factor, own, builder.load(total)), total)
        with builder.if_then(adding.begins_a_tile(), likely=False):
            for row, total in enumerate(totals):
                code.store(builder.load(total), _entry(code, out[1], _INDEX(row), column))
                builder.store(_ROW(None), total)

    with cgutils.for_range_slice(builder, _ZERO, builder.add(steps, _INDEX(ring)), _INDEX(ring)) as (first, _):
        for i, (lag, stage) in product(range(ring), ((0, multiply), (2, put_aside), (4, add))):
            step = builder.add(first, _INDEX(i - lag))
            with builder.if_then(builder.icmp_unsigned("<", step, steps), likely=True):
                stage(step, (i - lag) % ring)


class _Place:
    """Goes through the records of one tile after another."""

    def __init__(self, builder: Any, records: Any) -> None:
        self._builder, self._records = builder, records
        self._record, self._column = (cgutils.alloca_once_value(builder, _ZERO) for _ in range(2))

    @contextmanager
    def step(self) -> Iterator[tuple[Any, Any]]:
        builder = self._builder
        record, column = builder.load(self._record), builder.load(self._column)
        yield record, column
        is_last = builder.icmp_signed("==", following := builder.add(record, _INDEX(1)), self._records)
        builder.store(builder.select(is_last, _ZERO, following), self._record)
        builder.store(builder.select(is_last, builder.add(column, _INDEX(SIDE)), column), self._column)

    def begins_a_tile(self) -> Any:
        return cgutils.is_null(self._builder, self._builder.load(self._record))


def _on_tiles(code: Code, name: str, *tiles: int) -> None:
    code.call(f"llvm.x86.{name}", ir.VoidType(), *map(_BYTE, tiles))


def _move(code: Code, verb: str, tile: int, matrix: Any, row: Any, column: Any) -> None:
    operands = _entry(code, matrix, row, column), code.builder.extract_value(matrix, 1)
    code.call(f"llvm.x86.tile{verb}d64", ir.VoidType(), _BYTE(tile), *operands)


def _entry(code: Code, matrix: Any, row: Any, column: Any) -> Any:
    builder = code.builder
    corner, stride = cgutils.unpack_tuple(builder, matrix)
    address = builder.add(corner, builder.add(builder.mul(row, stride), builder.mul(column, _INDEX(4))))
    return builder.inttoptr(address, _BYTE.as_pointer())
