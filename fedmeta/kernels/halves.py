"""The three products of an affine map in bfloat16, with sums in float32.

A row in pairs has each value of its first half beside the one at the same place of its second half. For AMX, the row
is first filled up with zeros.
"""

import numpy as np

from fedmeta.kernels import blocks, strips
from fedmeta.kernels.amx import HAS_AMX, SIDE
from fedmeta.kernels.compiling import Flag, Floats, Integers, Pairs, Terms, kernel, routine
from fedmeta.kernels.lanes import WIDTH, filled, load, load_whole, multiply_add, store
from fedmeta.kernels.pairs import paired, regrouped, unpaired
from fedmeta.kernels.products import aligned_empty
from fedmeta.kernels.softmax import gradient_in_pairs, share_of_each_target
from fedmeta.kernels.tiles import COLUMNS
from fedmeta.kernels.transposing import transpose

_DEPTH = 128
_WHOLE_TILES = 96
"""So many rows fill the tiles of either kind of processor."""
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
    _set_to_affine(outputs, by_record.reshape(-1, half), weight, bias, _room_for_strips(1, half), np.False_)
    return outputs.reshape(records, positions, len(weight))


@kernel
def loss_gradient(values: Floats, weight: Floats, bias: Floats, targets: Integers) -> Pairs:
    """Of the cross-entropy by the logits that `affine` would give.

    It has about as many logits at a time as weights: fewer would read those too often, and more would leave the cache.
    """
    by_record = in_pairs(values)
    (records, positions, half), (words, fan_in) = by_record.shape, weight.shape
    inputs, shares = by_record.reshape(-1, half), share_of_each_target(targets, words).repeat(positions)
    at_once, by_row = _rounded_up(fan_in, _WHOLE_TILES), targets.ravel()
    gradient, logits = _room_for_pairs(len(inputs), words), aligned_empty(min(at_once, len(inputs)), words)
    room = _room_for_strips(-(-words // COLUMNS) if len(inputs) > at_once else 1, half)
    for first in range(0, len(inputs), at_once):
        rows = slice(first, first + at_once)
        _set_to_affine(logits, inputs[rows], weight, bias, room, first > 0)
        gradient_in_pairs(gradient[rows], logits, by_row[rows], shares[rows])
    return gradient.reshape(records, positions, -1)


@kernel
def _room_for_strips(count: int, half: int) -> tuple[Floats, Floats]:
    """For a weight's rows in pairs, and for strips of their transpose. A strip's last row is the bias."""
    rows = aligned_empty(COLUMNS, half)
    rows[:] = 0
    return rows, aligned_empty(count * (half + 1), COLUMNS).reshape(count, half + 1, COLUMNS)


@routine
def _set_to_affine(
    outputs: Floats, inputs: Pairs, weight: Floats, bias: Floats, room: tuple[Floats, Floats], is_filled: Flag
) -> None:
    """Room for all strips is left filled for the next inputs."""
    rows, strips = room
    for column in range(0, len(weight), COLUMNS):
        strip, following = strips[column // COLUMNS % len(strips)], slice(column + COLUMNS, column + 2 * COLUMNS)
        soon = (
            outputs[: 0 if is_filled else len(inputs), following],
            weight[: 0 if is_filled else len(weight)][following],
        )
        if not is_filled:
            _pair_rows(rows, weight[column : column + COLUMNS])
            transpose(strip, rows, np.False_)
            for i in range(0, COLUMNS, WIDTH):
                store(strip, (len(strip) - 1, i), load(bias, (column + i,), 0))
        _multiply_strip(outputs, column, inputs, strip, strip[-1], np.False_, soon)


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
    (records, positions, half), height = gradient.shape, _rounded_up(total.shape[1], _MULTIPLE)
    terms = _terms_for(positions)
    at_once = max(1, -(-records // (records * terms // _DEPTH + 1)))
    strips = aligned_empty(2 * at_once * terms, COLUMNS).reshape(2, -1, COLUMNS)
    room = strips, aligned_empty(height, COLUMNS), aligned_empty(2, COLUMNS)
    for first in range(0, records, at_once):
        own, scales = gradient[first : first + at_once].reshape(-1, half), factors[first : first + at_once]
        _add_records(total, bias_total, own, _by_input(inputs[first : first + at_once], scales, height), scales, room)


@routine
def _add_records(
    total: Floats,
    bias_total: Floats,
    gradient: Pairs,
    left: Pairs,
    factors: Floats,
    room: tuple[Floats, Floats, Floats],
) -> None:
    (rows, half), terms, (strips, sums, biases) = gradient.shape, left.shape[1] // len(factors), room
    for column in range(0, half, COLUMNS):
        _pair_positions(strips, biases, gradient, factors, column)
        following = gradient[:, column + COLUMNS : column + 2 * COLUMNS]
        for part in range(2):
            places = slice(part * half + column, part * half + min(half, column + COLUMNS))
            soon = following[part * rows // 2 : (part + 1) * rows // 2], total[places]
            _multiply_strip_by_record(sums, left, strips[part], terms, factors, soon)
            transpose(total[places], sums, np.True_)
            for i in range(0, COLUMNS, WIDTH):
                store(bias_total[places], (i,), load(bias_total[places], (i,), 0) + load_whole(biases, (part, i)))


@routine
def _terms_for(positions: int) -> int:
    """The pairs that hold a record's positions. AMX takes them in turns of equal length."""
    pairs = (positions + 1) // 2
    return _rounded_up(pairs, -(-pairs // SIDE)) if HAS_AMX else pairs


@kernel
def _by_input(inputs: Floats, factors: Floats, height: int) -> Pairs:
    """A row for each input, along which each record has its positions in pairs."""
    records, positions, _ = inputs.shape
    terms = _terms_for(positions)
    rows, result = aligned_empty(records * terms, height), aligned_empty(height, records * terms)
    for record in range(records):
        for t in range(terms):
            for i in range(0, height, WIDTH):
                upper = load(inputs, (record, terms + t, i), 0) if terms + t < positions else filled(0)
                both = paired(load(inputs, (record, t, i), 0), upper)
                store(rows, (record * terms + t, i), both if factors[record] else filled(0))
    transpose(result, rows, np.False_)
    return result.view(np.int32)


@routine
def _pair_positions(strips: Floats, biases: Floats, gradient: Pairs, factors: Floats, column: int) -> None:
    """Fill a strip for each half of the rows, and its biases' gradient."""
    positions = len(gradient) // len(factors)
    terms = _terms_for(positions)
    biases[:] = 0
    for record in range(len(factors)):
        own = gradient[record * positions : (record + 1) * positions]
        for i in range(0, COLUMNS, WIDTH):
            of_first = of_second = filled(0)
            for t in range(terms):
                early = load(own, (t, column + i), 0)
                late = load(own, (terms + t, column + i), 0) if terms + t < positions else filled(0)
                if not factors[record]:
                    early = late = filled(0)
                store(strips, (0, record * terms + t, i), regrouped(early, late, np.False_))
                store(strips, (1, record * terms + t, i), regrouped(early, late, np.True_))
                of_first = of_first + (unpaired(early, np.False_) + unpaired(late, np.False_))
                of_second = of_second + (unpaired(early, np.True_) + unpaired(late, np.True_))
            store(biases, (0, i), multiply_add(factors[record], of_first, load_whole(biases, (0, i))))
            store(biases, (1, i), multiply_add(factors[record], of_second, load_whole(biases, (1, i))))
