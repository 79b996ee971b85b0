"""The three matrix products of an affine map, for a batch that is small beside the weight."""

import numpy as np

from fedmeta.kernels.compiling import Floats, kernel
from fedmeta.kernels.lanes import WIDTH, filled, load, load_whole, prefetch, store
from fedmeta.kernels.strips import copy_to_strip, multiply_strip, transpose

_DEPTH = 256


@kernel
def affine(inputs: Floats, weight: Floats, bias: Floats) -> Floats:
    """`inputs @ weight.T + bias`."""
    outputs = np.empty((len(inputs), len(weight)), np.float32)
    strip = np.zeros((weight.shape[1], WIDTH), np.float32)
    for column in range(0, len(weight), WIDTH):
        transpose(strip, weight[column:], np.False_)
        following = weight[column + WIDTH : column + 2 * WIDTH]
        multiply_strip(outputs, column, inputs, strip, load(bias, (column,), 0), np.False_, following)
    return outputs


@kernel
def input_gradient(gradient: Floats, weight: Floats) -> Floats:
    """`gradient @ weight`."""
    fan_out, fan_in = weight.shape
    result, strip = np.empty((len(gradient), fan_in), np.float32), np.empty((_DEPTH, WIDTH), np.float32)
    for first in range(0, fan_out, _DEPTH):
        left, right = gradient[:, first : first + _DEPTH], weight[first : first + _DEPTH]
        following = weight[first + _DEPTH : first + 2 * _DEPTH]
        for column in range(0, fan_in, WIDTH):
            copy_to_strip(strip, right, column)
            share = following[column * _DEPTH // fan_in : (column + WIDTH) * _DEPTH // fan_in]
            multiply_strip(result, column, left, strip, filled(0), first > 0, share)
    return result


@kernel
def add_weight_gradient(total: Floats, bias_total: Floats, gradient: Floats, inputs: Floats, factors: Floats) -> None:
    """Add `gradient.T @ [inputs, 1]`, with each record's rows times its factor. A factor of zero drops NaNs too."""
    (fan_out, fan_in), positions = total.shape, len(inputs) // len(factors)
    strip, sums = np.empty((_DEPTH, WIDTH), np.float32), np.empty((fan_in + 1, WIDTH), np.float32)
    for first in range(0, len(inputs), _DEPTH):
        count = min(_DEPTH, len(inputs) - first)
        scaled = np.empty((fan_in + 1, count), np.float32)
        transpose(scaled, inputs[first:], np.False_)
        scales = scaled[fan_in]
        for row in range(count):
            scales[row] = factors[(first + row) // positions]
        for i in range(fan_in):
            for row in range(count):
                scaled[i, row] = scaled[i, row] * scales[row] if scales[row] else np.float32(0)
        for column in range(0, fan_out, WIDTH):
            for row in range(count):
                store(strip, (row, 0), load(gradient, (first + row, column), 0) if scales[row] else filled(0))
                prefetch(gradient, (first + row, column + 2 * WIDTH))
            multiply_strip(sums, 0, scaled, strip, filled(0), np.False_, total[column : column + WIDTH])
            transpose(total[column:], sums, np.True_)
            store(bias_total, (column,), load(bias_total, (column,), 0) + load_whole(sums, (fan_in, 0)))
