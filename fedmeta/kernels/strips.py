"""The inner part of every matrix product: a strip of columns that stays in the first cache while the rows pass it.

Each entry of a result is one chain of multiply-adds in a fixed order, so a row has the same bits whatever else is in
its batch. BLAS does not promise that, and the clip bound needs it.
"""

from typing import Any

import numpy as np

from fedmeta.kernels.compiling import Flag, Floats, routine
from fedmeta.kernels.lanes import (
    BLOCK,
    FLOATS_PER_LINE,
    WIDTH,
    Lanes,
    keep_order,
    load,
    load_whole,
    multiply_add,
    prefetch,
    spread,
    store,
    transpose_block,
)

_TERMS_PER_TURN = 4


@routine
def copy_to_strip(strip: Floats, matrix: Floats, column: int) -> None:
    for row in range(len(matrix)):
        store(strip, (row, 0), load(matrix, (row, column), 0))


@routine
def transpose(target: Floats, source: Floats, adding: Flag) -> None:
    """Write or add as much of the source's transpose as fits."""
    rows, columns = min(len(source), target.shape[1]), min(source.shape[1], len(target))
    for row in range(0, rows, BLOCK):
        for column in range(0, columns, BLOCK):
            if row + BLOCK <= rows and column + BLOCK <= columns:
                transpose_block(target, (column, row), source, (row, column), adding)
                continue
            for i in range(row, min(row + BLOCK, rows)):
                for j in range(column, min(column + BLOCK, columns)):
                    target[j, i] = source[i, j] + (target[j, i] if adding else np.float32(0))


@routine
def multiply_strip(
    out: Floats, column: int, left: Floats, strip: Floats, start: Lanes, adding: Flag, soon: Floats
) -> None:
    """Set a strip of `out` to `start + left @ strip`, or add that to it. Meanwhile fetch the matrix `soon`."""
    last, odd = len(left) - 1, left.shape[1] % _TERMS_PER_TURN
    fetched, fetched_per_tile = 0, soon.size * 6 // (len(left) + 1) + 1
    for r0 in range(0, len(left), 6):  # The sums of six rows fill the registers.
        while fetched < min(soon.size, (r0 // 6 + 1) * fetched_per_tile):
            prefetch(soon, (0, fetched))
            fetched += FLOATS_PER_LINE
        rows = r0, min(r0 + 1, last), min(r0 + 2, last), min(r0 + 3, last), min(r0 + 4, last), min(r0 + 5, last)
        sums = start, start, start, start, start, start
        for k in range(odd):
            sums = _with_term(sums, left, rows, strip, k)
        for k in range(odd, left.shape[1], _TERMS_PER_TURN):
            for i in range(_TERMS_PER_TURN):
                sums = _with_term(sums, left, rows, strip, k + i)
        _put(out, r0, column, sums[0], adding)
        _put(out, r0 + 1, column, sums[1], adding)
        _put(out, r0 + 2, column, sums[2], adding)
        _put(out, r0 + 3, column, sums[3], adding)
        _put(out, r0 + 4, column, sums[4], adding)
        _put(out, r0 + 5, column, sums[5], adding)


@routine
def _with_term(sums: Any, left: Floats, rows: tuple[int, ...], strip: Floats, k: int) -> Any:
    right = load_whole(strip, (k, 0))
    sums = (
        multiply_add(spread(left, (rows[0], k)), right, sums[0]),
        multiply_add(spread(left, (rows[1], k)), right, sums[1]),
        multiply_add(spread(left, (rows[2], k)), right, sums[2]),
        multiply_add(spread(left, (rows[3], k)), right, sums[3]),
        multiply_add(spread(left, (rows[4], k)), right, sums[4]),
        multiply_add(spread(left, (rows[5], k)), right, sums[5]),
    )
    keep_order()
    return sums


@routine
def _put(out: Floats, row: int, column: int, sums: Lanes, adding: Flag) -> None:
    if row < len(out):
        store(out, (row, column), sums + load(out, (row, column), 0) if adding else sums)
        prefetch(out, (row, column + 2 * WIDTH))
