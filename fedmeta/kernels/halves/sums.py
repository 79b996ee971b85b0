"""The clipped sum of an affine map's gradients."""

import numpy as np

from fedmeta.kernels.compiling import Floats, Pairs, kernel, routine
from fedmeta.kernels.halves.amx import HAS_AMX, SIDE
from fedmeta.kernels.halves.packing import MULTIPLE, multiply_strip_by_record, room_for_strips, rounded_up
from fedmeta.kernels.lanes import WIDTH, filled, load, load_whole, multiply_add, store
from fedmeta.kernels.pairs import paired, regrouped, unpaired
from fedmeta.kernels.products import aligned_empty
from fedmeta.kernels.tiles import COLUMNS
from fedmeta.kernels.transposing import transpose

_DEPTH = 128


@kernel
def add_weight_gradient(total: Floats, bias_total: Floats, gradient: Pairs, inputs: Floats, factors: Floats) -> None:
    """Add each record's `gradient.T @ [inputs, 1]` times its factor, with the inputs rounded as by `in_pairs`.

    The factor comes last, since rounding a scaled input would part it from the norm. A factor of zero drops NaNs too.
    """
    (records, positions, half), height = gradient.shape, rounded_up(total.shape[1], MULTIPLE)
    terms = _terms_for(positions)
    at_once = max(1, -(-records // (records * terms // _DEPTH + 1)))
    room = room_for_strips(2 * COLUMNS, at_once * terms), aligned_empty(height, COLUMNS), aligned_empty(2, COLUMNS)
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
            multiply_strip_by_record(sums, left, strips[part], terms, factors, soon)
            transpose(total[places], sums, np.True_)
            for i in range(0, COLUMNS, WIDTH):
                store(bias_total[places], (i,), load(bias_total[places], (i,), 0) + load_whole(biases, (part, i)))


@routine
def _terms_for(positions: int) -> int:
    """The pairs that hold a record's positions. AMX takes them in turns of equal length."""
    pairs = (positions + 1) // 2
    return rounded_up(pairs, -(-pairs // SIDE)) if HAS_AMX else pairs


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
