"""The three products of an affine map in bfloat16, with sums in float32.

A row in pairs has each value of its first half beside the one at the same place of its second half. For AMX, the row
is first filled up with zeros.
"""

import numpy as np

from fedmeta.kernels import blocks, strips
from fedmeta.kernels.amx import HAS_AMX, SIDE
from fedmeta.kernels.compiling import Floats, Integers, Pairs, Terms, kernel, routine
from fedmeta.kernels.lanes import WIDTH, filled, load, load_whole, store
from fedmeta.kernels.pairs import paired, regrouped
from fedmeta.kernels.products import aligned_empty
from fedmeta.kernels.softmax import share_of_each_target, to_odds
from fedmeta.kernels.strips import copy_to_strip
from fedmeta.kernels.tiles import COLUMNS
from fedmeta.kernels.transposing import transpose

_DEPTH = 128
_LOGITS_AT_ONCE = 96
_MULTIPLE = SIDE if HAS_AMX else 1
_multiply_strip = (blocks if HAS_AMX else strips).multiply_strip
_multiply_strip_by_record = (blocks if HAS_AMX else strips).multiply_strip_by_record


@routine
def _rounded_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


@kernel
def _room_for_pairs(rows: int, width: int) -> Pairs:
    return aligned_empty(rows, _rounded_up((width + 1) // 2, _MULTIPLE)).view(np.int32)


@kernel
def in_pairs(by_record: Floats) -> Pairs:
    records, positions, width = by_record.shape
    pairs = _room_for_pairs(records * positions, width)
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
    by_record = in_pairs(values)
    records, positions, half = by_record.shape
    outputs = aligned_empty(records * positions, len(weight))
    _multiply(outputs, by_record.reshape(-1, half), _as_strips(weight, bias, half))
    return outputs.reshape(records, positions, len(weight))


@kernel
def loss_gradient(values: Floats, weight: Floats, bias: Floats, targets: Integers) -> Pairs:
    """Of the cross-entropy by the logits that `affine` would give. A few rows at a time stay in cache."""
    by_record = in_pairs(values)
    (records, positions, half), words = by_record.shape, len(weight)
    inputs, right, shares = (
        by_record.reshape(-1, half),
        _as_strips(weight, bias, half),
        share_of_each_target(targets, words),
    )
    gradient, logits = _room_for_pairs(len(inputs), words), aligned_empty(_LOGITS_AT_ONCE, words)
    second = gradient.shape[1]
    for row in range(len(inputs)):
        if not row % _LOGITS_AT_ONCE:
            _multiply(logits, inputs[row : row + _LOGITS_AT_ONCE], right)
        odds, target = logits[row % _LOGITS_AT_ONCE], targets[row // positions, row % positions]
        if target < 0:
            gradient[row] = 0
            continue
        _, whole = to_odds(odds, odds)
        odds[target] -= whole
        scale = shares[row // positions] / whole
        for i in range(0, second, WIDTH):
            store(gradient, (row, i), paired(load(odds, (i,), 0) * scale, load(odds, (second + i,), 0) * scale))
    return gradient.reshape(records, positions, -1)


@kernel
def _as_strips(weight: Floats, bias: Floats, half: int) -> Floats:
    """Of the weight's transpose. A strip's last row is the bias."""
    result = aligned_empty(-(-len(weight) // COLUMNS) * (half + 1), COLUMNS).reshape(-1, half + 1, COLUMNS)
    rows = aligned_empty(COLUMNS, half)
    rows[:] = 0
    for i in range(len(result)):
        _pair_rows(rows, weight[i * COLUMNS : (i + 1) * COLUMNS])
        transpose(result[i], rows, np.False_)
        copy_to_strip(result[i, half:], bias.reshape(1, -1), i * COLUMNS)
    return result


@routine
def _multiply(outputs: Floats, inputs: Pairs, right: Floats) -> None:
    for i in range(len(right)):
        soon = outputs[: len(inputs), (i + 1) * COLUMNS : (i + 2) * COLUMNS], right[(i + 1) % len(right)]
        _multiply_strip(outputs, i * COLUMNS, inputs, right[i], right[i, -1], np.False_, soon)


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
                    lower = load(weight, (row, column + i), 0) if row < fan_out else filled(0)
                    upper = load(weight, (half + row, column + i), 0) if half + row < fan_out else filled(0)
                    store(strip, (row - first, i), paired(lower, upper))
            share = slice(column * _DEPTH // fan_in, (column + COLUMNS) * _DEPTH // fan_in)
            soon = following[half : half + _DEPTH, column : column + COLUMNS], following[share]
            _multiply_strip(result, column, left, strip, None, first > 0, soon)
    return result.reshape(records, positions, fan_in)


@kernel
def add_weight_gradient(total: Floats, bias_total: Floats, gradient: Pairs, inputs: Floats, factors: Floats) -> None:
    """Add each record's `gradient.T @ [inputs, 1]` times its factor, with the inputs rounded as by `in_pairs`.

    The factor comes last, since rounding a scaled input would part it from the norm. A factor of zero drops NaNs too.
    """
    (records, positions, half), fan_in = gradient.shape, total.shape[1]
    terms = _terms_for(positions)
    at_once = max(1, -(-records // (records * terms // _DEPTH + 1)))
    strip, sums = aligned_empty(at_once * terms, COLUMNS), aligned_empty(_rounded_up(fan_in + 1, _MULTIPLE), COLUMNS)
    for first in range(0, records, at_once):
        own, scales = gradient[first : first + at_once], factors[first : first + at_once]
        left, rows = _by_input(inputs[first : first + at_once], scales, len(sums)), own.reshape(-1, half)
        for column in range(0, half, COLUMNS):
            for start in (0, half):
                _pair_positions(strip, own, scales, column, start > 0)
                places = slice(start + column, start + min(half, column + COLUMNS))
                soon = rows[:, column + COLUMNS : column + (2 if start else 1) * COLUMNS], total[places]
                _multiply_strip_by_record(sums, left, strip, terms, scales, soon)
                transpose(total[places], sums, np.True_)
                biases = bias_total[places]
                for i in range(0, COLUMNS, WIDTH):
                    store(biases, (i,), load(biases, (i,), 0) + load_whole(sums, (fan_in, i)))


@routine
def _terms_for(positions: int) -> int:
    """The pairs that hold a record's positions. AMX takes them in turns of equal length."""
    pairs = (positions + 1) // 2
    return _rounded_up(pairs, -(-pairs // SIDE)) if HAS_AMX else pairs


@kernel
def _by_input(inputs: Floats, factors: Floats, height: int) -> Pairs:
    """A row for each input and then rows of ones, along which each record has its positions in pairs."""
    records, positions, _ = inputs.shape
    terms = _terms_for(positions)
    rows, result = aligned_empty(records * terms, height), aligned_empty(height, records * terms)
    for record in range(records):
        for t in range(terms):
            for i in range(0, height, WIDTH):
                upper = load(inputs, (record, terms + t, i), 1) if terms + t < positions else filled(0)
                both = paired(load(inputs, (record, t, i), 1), upper)
                store(rows, (record * terms + t, i), both if factors[record] else filled(0))
    transpose(result, rows, np.False_)
    return result.view(np.int32)


@routine
def _pair_positions(strip: Floats, gradient: Pairs, factors: Floats, column: int, of_second_half: bool) -> None:
    records, positions, _ = gradient.shape
    terms = _terms_for(positions)
    for record in range(records):
        for t in range(terms):
            for i in range(0, COLUMNS, WIDTH):
                early = load(gradient, (record, t, column + i), 0)
                late = load(gradient, (record, terms + t, column + i), 0) if terms + t < positions else filled(0)
                both = regrouped(early, late, of_second_half)
                store(strip, (record * terms + t, i), both if factors[record] else filled(0))
