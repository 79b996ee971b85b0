"""The three matrix products of an affine map, for a batch that is small beside the weight."""

import numpy as np

from fedmeta.kernels.compiling import Floats, kernel
from fedmeta.kernels.lanes import FLOATS_PER_LINE, WIDTH, filled, load, load_whole, store, where_below
from fedmeta.kernels.strips import copy_to_strip, multiply_strip, multiply_strip_by_record
from fedmeta.kernels.tiles import COLUMNS
from fedmeta.kernels.transposing import transpose

_DEPTH = 256


@kernel
def aligned_empty(rows: int, columns: int) -> Floats:
    """numba aligns to half a cache line, so each of our loads and stores could straddle two."""
    room = np.empty(rows * columns + FLOATS_PER_LINE, np.float32)
    first = -np.int64(room.ctypes.data // room.itemsize) % FLOATS_PER_LINE
    return room[first : first + rows * columns].reshape(rows, columns)


@kernel
def _matrix(values: Floats) -> Floats:
    return values.reshape(-1, values.shape[2])


@kernel
def affine(by_record: Floats, weight: Floats, bias: Floats) -> Floats:
    """`inputs @ weight.T + bias`."""
    (records, positions, _), inputs = by_record.shape, _matrix(by_record)
    fan_out, fan_in = weight.shape
    # The strip's last row is the bias.
    outputs, strip = aligned_empty(len(inputs), fan_out), aligned_empty(fan_in + 1, COLUMNS)
    strip[:] = 0
    for column in range(0, fan_out, COLUMNS):
        transpose(strip, weight[column:], np.False_)
        copy_to_strip(strip[fan_in:], bias.reshape(1, -1), column)
        following = slice(column + COLUMNS, column + 2 * COLUMNS)
        soon = outputs[:, following], weight[following]
        multiply_strip(outputs, column, inputs, strip, strip[fan_in], np.False_, soon)
    return outputs.reshape(records, positions, fan_out)


@kernel
def input_gradient(by_record: Floats, weight: Floats) -> Floats:
    """`gradient @ weight`."""
    (records, positions, _), (fan_out, fan_in), gradient = by_record.shape, weight.shape, _matrix(by_record)
    result, strip = aligned_empty(len(gradient), fan_in), aligned_empty(_DEPTH, COLUMNS)
    for first in range(0, fan_out, _DEPTH):
        left, right = gradient[:, first : first + _DEPTH], weight[first : first + _DEPTH]
        following = weight[first + _DEPTH : first + 2 * _DEPTH]
        for column in range(0, fan_in, COLUMNS):
            copy_to_strip(strip, right, column)
            share = following[column * _DEPTH // fan_in : (column + COLUMNS) * _DEPTH // fan_in]
            multiply_strip(result, column, left, strip, None, first > 0, (result[:, :0], share))
    return result.reshape(records, positions, fan_in)


@kernel
def add_weight_gradient(total: Floats, bias_total: Floats, gradient: Floats, inputs: Floats, factors: Floats) -> None:
    """Add `gradient.T @ [inputs, 1]`, with each record's rows times its factor. A factor of zero drops NaNs too."""
    (fan_out, fan_in), positions = total.shape, inputs.shape[1]
    depth = max(1, _DEPTH // positions) * positions
    gradient, inputs = _matrix(gradient), _matrix(inputs)
    strip, sums = aligned_empty(depth, COLUMNS), aligned_empty(fan_in + 1, COLUMNS)
    for first in range(0, len(inputs), depth):
        count = min(depth, len(inputs) - first)
        scaled = aligned_empty(fan_in + 1, count)
        transpose(scaled, inputs[first:], np.False_)
        scales = scaled[fan_in]
        for row in range(count):
            scales[row] = factors[(first + row) // positions]
        for i in range(fan_in):
            for row in range(0, count, WIDTH):
                scale = load(scales, (row,), 0)
                store(scaled, (i, row), where_below(0, scale, load(scaled, (i, row), 0) * scale, 0))
        own = gradient[first : first + count]
        for column in range(0, fan_out, COLUMNS):
            for row in range(count):
                for i in range(0, COLUMNS, WIDTH):
                    store(strip, (row, i), load(own, (row, column + i), 0) if scales[row] else filled(0))
            soon = own[:, column + COLUMNS : column + 2 * COLUMNS], total[column : column + COLUMNS]
            multiply_strip_by_record(sums, scaled, strip, positions, None, soon)
            transpose(total[column:], sums, np.True_)
            for i in range(0, COLUMNS, WIDTH):
                store(bias_total, (column + i,), load(bias_total, (column + i,), 0) + load_whole(sums, (fan_in, i)))
