"""The inner part of every matrix product: a strip of columns that stays in the first cache while the rows pass it.

Each entry of a result is one chain of multiply-adds in a fixed order, so a row has the same bits whatever else is in
its batch. BLAS does not promise that, and the clip bound needs it.
"""

from typing import Any

import numpy as np

from fedmeta.kernels.compiling import Flag, Floats, inlined, routine
from fedmeta.kernels.lanes import (
    BLOCK,
    FLOATS_PER_LINE,
    WIDTH,
    Lanes,
    filled,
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
# The sums of so many rows fill the registers.
_ROWS = 6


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
    for r0 in range(0, len(left), _ROWS):
        rows = _tile(left, r0, soon)
        _put_tile(out, r0, column, _with_terms(start, left, rows, strip), adding)


@routine
def multiply_strip_by_record(out: Floats, left: Floats, strip: Floats, positions: int, soon: Floats) -> None:
    """Set `out` to `left @ strip`, with each record's positions summed on their own.

    Positions may be far above the clip and cancel. Added to the running sum, they would round the other records.
    """
    zero = filled(0)
    for r0 in range(0, len(left), _ROWS):
        rows, nothing = _tile(left, r0, soon), (zero, zero, zero, zero, zero, zero)
        t, s, remaining = nothing, nothing, positions
        # One loop, since a second would set its addresses up anew for every record.
        for k in range(left.shape[1]):
            s, remaining = _with_term(s, left, rows, strip, k), remaining - 1
            if not remaining:
                t = t[0] + s[0], t[1] + s[1], t[2] + s[2], t[3] + s[3], t[4] + s[4], t[5] + s[5]
                s, remaining = nothing, positions
        _put_tile(out, r0, 0, t, np.False_)


@inlined
def _tile(left: Floats, r0: int, soon: Floats) -> tuple[int, ...]:
    """The rows from `r0` on, with the last one repeated. It fetches their share of `soon`."""
    last, share = len(left) - 1, (soon.size * _ROWS // (len(left) + 1) // FLOATS_PER_LINE + 1) * FLOATS_PER_LINE
    for place in range(r0 // _ROWS * share, min(soon.size, (r0 // _ROWS + 1) * share), FLOATS_PER_LINE):
        prefetch(soon, (0, place))
    return r0, min(r0 + 1, last), min(r0 + 2, last), min(r0 + 3, last), min(r0 + 4, last), min(r0 + 5, last)


@inlined
def _with_terms(start: Lanes, left: Floats, rows: tuple[int, ...], strip: Floats) -> Any:
    count = left.shape[1]
    sums, even = (start, start, start, start, start, start), count % _TERMS_PER_TURN
    for k in range(even):
        sums = _with_term(sums, left, rows, strip, k)
    for k in range(even, count, _TERMS_PER_TURN):
        for i in range(_TERMS_PER_TURN):
            sums = _with_term(sums, left, rows, strip, k + i)
    return sums


@inlined
def _put_tile(out: Floats, r0: int, column: int, sums: Any, adding: Flag) -> None:
    for i in range(_ROWS):
        if r0 + i < len(out):
            store(out, (r0 + i, column), sums[i] + load(out, (r0 + i, column), 0) if adding else sums[i])
            prefetch(out, (r0 + i, column + 2 * WIDTH))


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
