"""An affine map, forward and back to its inputs."""

import numpy as np

from fedmeta.kernels.compiling import Flag, Floats, Integers, Pairs, kernel, routine
from fedmeta.kernels.halves.packing import (
    in_pairs,
    multiply_strip,
    pair_to_strip,
    room_for_pairs,
    room_for_strips,
    rounded_up,
    transpose_to_strip,
)
from fedmeta.kernels.lanes import WIDTH, load, store
from fedmeta.kernels.products import aligned_empty
from fedmeta.kernels.softmax import gradient_in_pairs, share_of_each_target
from fedmeta.kernels.tiles import COLUMNS

_DEPTH = 128
# So many rows fill the tiles of either kind of processor.
_WHOLE_TILES = 96


@kernel
def affine(values: Floats, weight: Floats, bias: Floats) -> Floats:
    """`inputs @ weight.T + bias`."""
    by_record = in_pairs(values)
    records, positions, half = by_record.shape
    outputs = aligned_empty(records * positions, len(weight))
    room = room_for_pairs(COLUMNS, weight.shape[1]), room_for_strips(COLUMNS, half + 1)
    _set_to_affine(outputs, by_record.reshape(-1, half), weight, bias, room, np.False_)
    return outputs.reshape(records, positions, len(weight))


@kernel
def loss_gradient(values: Floats, weight: Floats, bias: Floats, targets: Integers) -> Pairs:
    """Of the cross-entropy by the logits that `affine` would give.

    It has about as many logits at a time as weights: fewer would read those too often, and more would leave the cache.
    """
    by_record = in_pairs(values)
    (records, positions, half), (words, fan_in) = by_record.shape, weight.shape
    inputs, shares = by_record.reshape(-1, half), share_of_each_target(targets, words)
    at_once = rounded_up(fan_in, _WHOLE_TILES)
    gradient, logits = room_for_pairs(len(inputs), words), aligned_empty(min(at_once, len(inputs)), words)
    room = room_for_pairs(COLUMNS, fan_in), room_for_strips(words if len(inputs) > at_once else COLUMNS, half + 1)
    for first in range(0, len(inputs), at_once):
        rows = slice(first, first + at_once)
        _set_to_affine(logits, inputs[rows], weight, bias, room, first > 0)
        gradient_in_pairs(gradient[rows], logits, targets, shares, first)
    return gradient.reshape(records, positions, -1)


@routine
def _set_to_affine(
    outputs: Floats, inputs: Pairs, weight: Floats, bias: Floats, room: tuple[Pairs, Floats], is_filled: Flag
) -> None:
    """A strip's last row is the bias. If there is room for all strips, they are left filled for further inputs."""
    rows, strips = room
    for column in range(0, len(weight), COLUMNS):
        strip, following = strips[column // COLUMNS % len(strips)], slice(column + COLUMNS, column + 2 * COLUMNS)
        soon = outputs[:0, following], weight[:0]
        if not is_filled:
            soon = outputs[: len(inputs), following], weight[following]
            transpose_to_strip(strip, weight, column, rows)
            for i in range(0, COLUMNS, WIDTH):
                store(strip, (len(strip) - 1, i), load(bias, (column + i,), 0))
        multiply_strip(outputs, column, inputs, strip, strip[-1], np.False_, soon)


@kernel
def input_gradient(by_record: Pairs, weight: Floats) -> Floats:
    """`gradient @ weight`."""
    (records, positions, half), fan_in = by_record.shape, weight.shape[1]
    result = aligned_empty(records * positions, fan_in)
    _set_to_product(result, by_record.reshape(-1, half), weight, aligned_empty(_DEPTH, COLUMNS))
    return result.reshape(records, positions, fan_in)


@routine
def _set_to_product(result: Floats, gradient: Pairs, weight: Floats, strip: Floats) -> None:
    half, fan_in = gradient.shape[1], weight.shape[1]
    for first in range(0, half, _DEPTH):
        left, following = gradient[:, first : first + _DEPTH], weight[first + _DEPTH :]
        for column in range(0, fan_in, COLUMNS):
            pair_to_strip(strip, weight, column, first, half)
            share = slice(column * _DEPTH // fan_in, (column + COLUMNS) * _DEPTH // fan_in)
            soon = following[half : half + _DEPTH, column : column + COLUMNS], following[share]
            multiply_strip(result, column, left, strip, None, first > 0, soon)
