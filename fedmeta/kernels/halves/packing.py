"""The two sides of a product, in pairs of bfloat16.

A row in pairs has each value of its first half beside the one at the same place of its second half. For AMX, the row
is first filled up with zeros.
"""

import numpy as np

from fedmeta.kernels import strips
from fedmeta.kernels.compiling import Count, Floats, Pairs, Terms, kernel, routine
from fedmeta.kernels.halves import blocks
from fedmeta.kernels.halves.amx import HAS_AMX, MAY_USE_AMX, SIDE
from fedmeta.kernels.lanes import WIDTH, filled, load, store
from fedmeta.kernels.pairs import HAS_QUICK_PAIRS, paired
from fedmeta.kernels.products import aligned_empty
from fedmeta.kernels.tiles import COLUMNS
from fedmeta.kernels.transposing import transpose

IS_QUICK = MAY_USE_AMX if HAS_AMX else HAS_QUICK_PAIRS
# The code goes by the processor alone, as numba's cache does.
MULTIPLE = SIDE if HAS_AMX else 1
multiply_strip = (blocks if HAS_AMX else strips).multiply_strip
multiply_strip_by_record = (blocks if HAS_AMX else strips).multiply_strip_by_record


@routine
def rounded_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


@kernel
def room_for_pairs(rows: int, width: int) -> Pairs:
    return aligned_empty(rows, rounded_up((width + 1) // 2, MULTIPLE)).view(np.int32)


@kernel
def room_for_strips(columns: int, terms: int) -> Floats:
    count = -(-columns // COLUMNS)
    return aligned_empty(count * terms, COLUMNS).reshape(count, terms, COLUMNS)


@kernel
def in_pairs(by_record: Floats) -> Pairs:
    records, positions, width = by_record.shape
    pairs = room_for_pairs(records * positions, width)
    pair_rows(pairs, by_record.reshape(-1, width))
    return pairs.reshape(records, positions, -1)


@routine
def pair_rows(pairs: Terms, values: Floats) -> None:
    half = pairs.shape[1]
    for row in range(len(values)):
        for i in range(0, half, WIDTH):
            store(pairs, (row, i), paired(load(values, (row, i), 0), load(values, (row, half + i), 0)))


@routine
def transpose_to_strip(strip: Floats, weight: Floats, column: int, room: Pairs) -> None:
    """For `inputs @ weight.T`. The room is for a strip's worth of the weight's rows."""
    pair_rows(room, weight[column : column + COLUMNS])
    room[len(weight) - column :] = 0
    transpose(strip, room, np.False_)


@routine
def pair_to_strip(strip: Floats, weight: Floats, column: int, first: Count, half: int) -> None:
    """For `gradient @ weight`, where the gradient's rows have `half` pairs, from the `first` of those on."""
    for row in range(first, min(first + len(strip), half)):
        for i in range(0, COLUMNS, WIDTH):
            lower = load(weight, (row, column + i), 0) if row < len(weight) else filled(0)
            upper = load(weight, (half + row, column + i), 0) if half + row < len(weight) else filled(0)
            store(strip, (row - first, i), paired(lower, upper))
