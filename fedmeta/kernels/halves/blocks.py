"""The products of `strips`, for pairs on a processor with AMX."""

import numpy as np

from fedmeta.kernels.compiling import Flag, Floats, Pairs, Terms, inlined, routine
from fedmeta.kernels.halves.amx import SIDE, Matrix, multiply_block, multiply_rows_by_record, release_tiles, shape_tiles
from fedmeta.kernels.lanes import FLOATS_PER_LINE, prefetch
from fedmeta.kernels.strips import Soon, walk_of
from fedmeta.kernels.tiles import COLUMNS

BLOCK = 2 * SIDE


@routine
def multiply_strip(
    out: Floats, column: int, left: Pairs, strip: Floats, start: Floats | None, adding: Flag, soon: Soon
) -> None:
    """The left side's width must be a multiple of `SIDE`. With a `start`, it does not add."""
    end, turns, shaped = min(COLUMNS, out.shape[1] - column), left.shape[1] // SIDE, (0, 0)
    for row in range(0, len(left), BLOCK):
        rows = min(BLOCK, len(left) - row)
        _fetch(soon, row, row + rows, len(left))
        for i in range(0, end, BLOCK):
            columns = min(BLOCK, end - i)
            if (rows, columns) != shaped:
                shape_tiles((rows + 1) // 2, (columns + 1) // 2, SIDE)
                shaped = rows, columns
            block = _from(out, row, column + i)
            before = block if adding else (0, 0)
            if start is not None:
                before = np.int64(start.ctypes.data) + i * start.itemsize, 0
            multiply_block(block, before, _from(left, row, 0), _from(strip, 0, i), (rows // 2, columns // 2), turns)
    release_tiles()


@routine
def multiply_strip_by_record(
    out: Floats, left: Pairs, strip: Floats, positions: int, factors: Floats, soon: Soon
) -> None:
    """The rows must be a multiple of `SIDE`, and the positions must make equal turns."""
    turns = -(-positions // SIDE)
    shape_tiles(SIDE, SIDE, positions // turns)
    for row in range(0, len(left), SIDE):
        walk = walk_of(soon, row // SIDE, len(left) // SIDE, len(factors) * COLUMNS // SIDE, COLUMNS)
        matrices = _from(out, row, 0), _from(left, row, 0), _from(strip, 0, 0)
        multiply_rows_by_record(*matrices, (turns, positions // turns), factors, walk)
    release_tiles()


@inlined
def _from(matrix: Terms, row: int, column: int) -> Matrix:
    return np.int64(matrix.ctypes.data) + row * matrix.strides[0] + column * matrix.itemsize, matrix.strides[0]


@inlined
def _fetch(soon: Soon, start: int, end: int, whole: int) -> None:
    """That share of what is needed soon."""
    _fetch_rows(soon[0], start, end, whole)
    _fetch_rows(soon[1], start, end, whole)


@inlined
def _fetch_rows(matrix: Terms, start: int, end: int, whole: int) -> None:
    for row in range(len(matrix) * start // whole, len(matrix) * end // whole):
        for i in range(0, matrix.shape[1], FLOATS_PER_LINE):
            prefetch(matrix, (row, i))
