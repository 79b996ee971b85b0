"""The three products of an affine map in bfloat16, with sums in float32.

A row in pairs has each value of its first half beside the one at the same place of its second half.
"""

import numpy as np

from fedmeta.kernels.compiling import Floats, Pairs, Terms, kernel, routine
from fedmeta.kernels.lanes import WIDTH, filled, load, load_whole, store
from fedmeta.kernels.pairs import paired, regrouped
from fedmeta.kernels.products import aligned_empty
from fedmeta.kernels.strips import copy_to_strip, multiply_strip, multiply_strip_by_record
from fedmeta.kernels.tiles import COLUMNS
from fedmeta.kernels.transposing import transpose

_DEPTH = 128


@kernel
def in_pairs(by_record: Floats) -> Pairs:
    records, positions, width = by_record.shape
    pairs = aligned_empty(records * positions, (width + 1) // 2).view(np.int32)
    _pair_rows(pairs, by_record.reshape(-1, width))
    return pairs.reshape(records, positions, -1)


@routine
def _pair_rows(pairs: Terms, values: Floats) -> None:
    half = pairs.shape[1]
    for row in range(len(values)):
        for i in range(0, half, WIDTH):
            store(pairs, (row, i), paired(load(values, (row, i), 0), load(values, (row, half + i), 0)))


@kernel
def affine(values: Floats, weight: Floats, bias: Floats) -> Floats:
    """`inputs @ weight.T + bias`."""
    by_record, fan_out = in_pairs(values), len(weight)
    records, positions, half = by_record.shape
    inputs, outputs = by_record.reshape(-1, half), aligned_empty(records * positions, fan_out)
    # The strip's last row is the bias.
    rows, strip = aligned_empty(COLUMNS, half), aligned_empty(half + 1, COLUMNS)
    rows[:] = 0
    for column in range(0, fan_out, COLUMNS):
        _pair_rows(rows, weight[column : column + COLUMNS])
        transpose(strip, rows, np.False_)
        copy_to_strip(strip[half:], bias.reshape(1, -1), column)
        following = slice(column + COLUMNS, column + 2 * COLUMNS)
        soon = outputs[:, following], weight[following]
        multiply_strip(outputs, column, inputs, strip, strip[half], np.False_, soon)
    return outputs.reshape(records, positions, fan_out)


@kernel
def input_gradient(by_record: Pairs, weight: Floats) -> Floats:
    """`gradient @ weight`."""
    (records, positions, half), (fan_out, fan_in) = by_record.shape, weight.shape
    gradient = by_record.reshape(-1, half)
    result, strip = aligned_empty(len(gradient), fan_in), aligned_empty(_DEPTH, COLUMNS)
    for first in range(0, half, _DEPTH):
        left, following = gradient[:, first : first + _DEPTH], weight[first + _DEPTH :]
        for column in range(0, fan_in, COLUMNS):
            for row in range(first, first + left.shape[1]):
                for i in range(0, COLUMNS, WIDTH):
                    upper = load(weight, (half + row, column + i), 0) if half + row < fan_out else filled(0)
                    store(strip, (row - first, i), paired(load(weight, (row, column + i), 0), upper))
            share = slice(column * _DEPTH // fan_in, (column + COLUMNS) * _DEPTH // fan_in)
            soon = following[half : half + _DEPTH, column : column + COLUMNS], following[share]
            multiply_strip(result, column, left, strip, None, first > 0, soon)
    return result.reshape(records, positions, fan_in)


@kernel
def add_weight_gradient(total: Floats, bias_total: Floats, gradient: Pairs, inputs: Floats, factors: Floats) -> None:
    """Add each record's `gradient.T @ [inputs, 1]` times its factor, with the inputs rounded as by `in_pairs`.

    The factor comes last, since rounding a scaled input would part it from the norm. A factor of zero drops NaNs too.
    """
    (records, positions, half), fan_in = gradient.shape, total.shape[1]
    terms = (positions + 1) // 2
    at_once = max(1, _DEPTH // terms)
    strip, sums = aligned_empty(at_once * terms, COLUMNS), aligned_empty(fan_in + 1, COLUMNS)
    for first in range(0, records, at_once):
        own, scales = gradient[first : first + at_once], factors[first : first + at_once]
        left, rows = _by_input(inputs[first : first + at_once], scales), own.reshape(-1, half)
        for column in range(0, half, COLUMNS):
            for start in (0, half):
                _pair_positions(strip, own, scales, column, start > 0)
                places = slice(start + column, start + min(half, column + COLUMNS))
                soon = rows[:, column + COLUMNS : column + (2 if start else 1) * COLUMNS], total[places]
                multiply_strip_by_record(sums, left, strip, terms, scales, soon)
                transpose(total[places], sums, np.True_)
                biases = bias_total[places]
                for i in range(0, COLUMNS, WIDTH):
                    store(biases, (i,), load(biases, (i,), 0) + load_whole(sums, (fan_in, i)))


@kernel
def _by_input(inputs: Floats, factors: Floats) -> Pairs:
    """A row for each input and one of ones, along which each record has its positions in pairs."""
    records, positions, fan_in = inputs.shape
    terms = (positions + 1) // 2
    rows, result = aligned_empty(records * terms, fan_in + 1), aligned_empty(fan_in + 1, records * terms)
    for record in range(records):
        for t in range(terms):
            for i in range(0, fan_in + 1, WIDTH):
                upper = load(inputs, (record, terms + t, i), 1) if terms + t < positions else filled(0)
                both = paired(load(inputs, (record, t, i), 1), upper)
                store(rows, (record * terms + t, i), both if factors[record] else filled(0))
    transpose(result, rows, np.False_)
    return result.view(np.int32)


@routine
def _pair_positions(strip: Floats, gradient: Pairs, factors: Floats, column: int, of_second_half: bool) -> None:
    records, positions, _ = gradient.shape
    terms = (positions + 1) // 2
    for record in range(records):
        for t in range(terms):
            for i in range(0, COLUMNS, WIDTH):
                early = load(gradient, (record, t, column + i), 0)
                late = load(gradient, (record, terms + t, column + i), 0) if terms + t < positions else filled(0)
                both = regrouped(early, late, of_second_half)
                store(strip, (record * terms + t, i), both if factors[record] else filled(0))
