"""A strip is a few columns of a product's right side, which stay in cache while the rows of the left side pass."""

from typing import Any

import numpy as np

from fedmeta.kernels.compiling import Flag, Floats, Terms, inlined, routine
from fedmeta.kernels.lanes import FLOATS_PER_LINE, WIDTH, load, store
from fedmeta.kernels.record_tiles import ROWS_BY_RECORD, multiply_tile_by_record
from fedmeta.kernels.tiles import COLUMNS, ROWS, multiply_tile

Soon = tuple[Terms, Floats]
"""What a product fetches meanwhile, for the next strip: some columns of a matrix, and some whole rows of another."""


@routine
def copy_to_strip(strip: Floats, matrix: Floats, column: int) -> None:
    for row in range(len(matrix)):
        for i in range(0, COLUMNS, WIDTH):
            store(strip, (row, i), load(matrix, (row, column + i), 0))


@routine
def multiply_strip(
    out: Floats, column: int, left: Terms, strip: Floats, start: Floats | None, adding: Flag, soon: Soon
) -> None:
    """Set a strip of `out` to `start + left @ strip`, or add that to it."""
    tiles = -(-len(left) // ROWS)
    for tile in range(tiles):
        walk = walk_of(soon, tile, tiles, left.shape[1], FLOATS_PER_LINE)
        multiply_tile(out, (tile * ROWS, column), left, strip, start, adding, walk)


@routine
def multiply_strip_by_record(
    out: Floats, left: Terms, strip: Floats, positions: int, factors: Floats | None, soon: Soon
) -> None:
    tiles = -(-len(left) // ROWS_BY_RECORD)
    for tile in range(tiles):
        walk = walk_of(soon, tile, tiles, left.shape[1] // positions, COLUMNS)
        multiply_tile_by_record(out, (tile * ROWS_BY_RECORD, 0), left, strip, positions, factors, walk)


@inlined
def walk_of(soon: Soon, tile: int, tiles: int, turns: int, floats: int) -> tuple[int, int]:
    """Where a tile starts to fetch so many floats at each of its turns, and the bytes between two turns.

    The first tiles walk down the columns, and the others share the rows. All at once, the fetches would stall.
    """
    columns, rows = soon[0], soon[1]
    across = -(-columns.shape[1] // floats)
    later = tile - across * -(-len(columns) // turns)
    if later < 0:
        row, step = max(0, min(tile // across * turns, len(columns) - turns)), columns.strides[0]
        return _address(columns) + row * step + tile % across * floats * columns.itemsize, step
    step = min(-(-rows.size // ((tiles - tile + later) * turns)), floats) * rows.itemsize
    return _address(rows) + later * turns * step, step


@inlined
def _address(values: Terms) -> Any:
    return np.int64(values.ctypes.data)
