"""The inner part of every matrix product: a strip of columns that stays in the first cache while the rows pass it.

Each entry of a result is one chain of multiply-adds in a fixed order, so a row has the same bits whatever else is in
its batch. BLAS does not promise that, and the clip bound needs it.
"""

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
    last = len(left) - 1
    fetched, fetched_per_turn = 0, soon.size * 6 // (len(left) + 1) + 1
    for r0 in range(0, len(left), 6):  # The sums of six rows fill the registers.
        while fetched < min(soon.size, (r0 // 6 + 1) * fetched_per_turn):
            prefetch(soon, (0, fetched))
            fetched += FLOATS_PER_LINE
        r1, r2, r3 = min(r0 + 1, last), min(r0 + 2, last), min(r0 + 3, last)
        r4, r5 = min(r0 + 4, last), min(r0 + 5, last)
        s0 = s1 = s2 = s3 = s4 = s5 = start
        for k in range(left.shape[1]):
            right = load_whole(strip, (k, 0))
            s0 = multiply_add(spread(left, (r0, k)), right, s0)
            s1 = multiply_add(spread(left, (r1, k)), right, s1)
            s2 = multiply_add(spread(left, (r2, k)), right, s2)
            s3 = multiply_add(spread(left, (r3, k)), right, s3)
            s4 = multiply_add(spread(left, (r4, k)), right, s4)
            s5 = multiply_add(spread(left, (r5, k)), right, s5)
            keep_order()
        _put(out, r0, column, s0, adding)
        _put(out, r0 + 1, column, s1, adding)
        _put(out, r0 + 2, column, s2, adding)
        _put(out, r0 + 3, column, s3, adding)
        _put(out, r0 + 4, column, s4, adding)
        _put(out, r0 + 5, column, s5, adding)


@routine
def _put(out: Floats, row: int, column: int, sums: Lanes, adding: Flag) -> None:
    if row < len(out):
        store(out, (row, column), sums + load(out, (row, column), 0) if adding else sums)
        prefetch(out, (row, column + 2 * WIDTH))
