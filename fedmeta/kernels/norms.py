"""Each record's squared gradient norm for an affine map: from the Gram matrices of its positions, or by forming it."""

import numpy as np

from fedmeta.kernels.blocks import BLOCK, multiply_strip
from fedmeta.kernels.compiling import Doubles, Floats, Pairs, Terms, kernel, routine
from fedmeta.kernels.lanes import WIDTH, filled, load, total
from fedmeta.kernels.pairs import add_products
from fedmeta.kernels.portable import EPSILON, TINY, UNDERFLOW
from fedmeta.kernels.products import add_weight_gradient, aligned_empty
from fedmeta.kernels.rows import squared_norms
from fedmeta.kernels.tiles import COLUMNS
from fedmeta.kernels.transposing import transpose

_PAIRS_IN_FLOAT32 = 128


@routine
def _chain(width: int, terms_in_a_lane: int) -> int:
    """The most additions that a term of a dot product goes through: along its lane, and then across the lanes."""
    return terms_in_a_lane * min(width, width // WIDTH + 1 + WIDTH)


@routine
def _add_lower_grams(grams: Doubles, values: Terms) -> None:
    """Two positions against two at a time, which halves the loads. An odd last one is paired with itself."""
    records, positions, width = values.shape
    for record in range(records):
        for t in range(0, positions, 2):
            for s in range(0, t + 1, 2):
                next_t, next_s = min(t + 1, positions - 1), min(s + 1, positions - 1)
                ac = ad = bc = bd = filled(0)
                for i in range(0, width, WIDTH):
                    a, b = load(values, (record, t, i), 0), load(values, (record, next_t, i), 0)
                    c, d = load(values, (record, s, i), 0), load(values, (record, next_s, i), 0)
                    ac, ad = add_products(values, a, c, ac), add_products(values, a, d, ad)
                    bc, bd = add_products(values, b, c, bc), add_products(values, b, d, bd)
                grams[record, t, s] += total(ac)
                if s < t:
                    grams[record, t, next_s] += total(ad)
                if t < next_t:
                    grams[record, next_t, s] += total(bc)
                    grams[record, next_t, next_s] += total(bd)


@kernel
def bounds_by_grams(gradient: Terms, inputs: tuple[Terms, ...], biases: int, terms_in_a_lane: int) -> Doubles:
    records, positions, fan_out = gradient.shape
    of_gradients, of_inputs = np.zeros((records, positions, positions)), np.zeros((records, positions, positions))
    _add_lower_grams(of_gradients, gradient)
    summands = _chain(fan_out, terms_in_a_lane) + 2 * positions
    for each in inputs:
        _add_lower_grams(of_inputs, each)
        summands += _chain(each.shape[2], terms_in_a_lane)
    return _bounds(of_gradients, of_inputs, biases, summands)


@kernel
def bounds_by_grams_on_amx(gradient: Pairs, inputs: tuple[Pairs, ...], biases: int) -> Doubles:
    records, positions, fan_out = gradient.shape
    of_gradients, of_inputs = np.zeros((records, positions, positions)), np.zeros((records, positions, positions))
    rows = max(1, BLOCK // positions) * positions
    room = aligned_empty(_PAIRS_IN_FLOAT32, COLUMNS), aligned_empty(rows, rows)
    summands = _add_lower_grams_on_amx(of_gradients, gradient.reshape(-1, fan_out), *room) + 2 * positions
    for each in inputs:
        summands += _add_lower_grams_on_amx(of_inputs, each.reshape(-1, each.shape[2]), *room)
    return _bounds(of_gradients, of_inputs, biases, summands)


@routine
def _add_lower_grams_on_amx(grams: Doubles, rows: Pairs, strip: Floats, sums: Floats) -> int:
    """Returns their summands, which hold in whatever order the unit adds, and cover each term that it flushes to zero.

    The records that fit in `sums` go together, and what they give with each other is not read.
    """
    positions, width = grams.shape[1], rows.shape[1]
    for first in range(0, len(rows), len(sums)):
        for term in range(0, width, len(strip)):
            left = rows[first : first + len(sums), term : term + len(strip)]
            for column in range(0, len(left), COLUMNS):
                transpose(strip, left[column:], np.False_)
                multiply_strip(sums[:, : len(left)], column, left, strip, None, np.False_, (strip[:0], strip[:0]))
            for start in range(0, len(left), positions):
                own = grams[(first + start) // positions]
                for t in range(positions):
                    for s in range(t + 1):
                        own[t, s] += sums[start + t, start + s]
    return 2 * min(width, len(strip)) + 2 * width // WIDTH


@kernel
def _bounds(of_gradients: Doubles, of_inputs: Doubles, biases: int, summands: int) -> Doubles:
    records, positions, _ = of_gradients.shape
    result = np.empty(records)
    for record in range(records):
        square = lengths = 0.0
        for t in range(positions):
            of_gradient, of_input = of_gradients[record, t, t], of_inputs[record, t, t] + biases
            square += of_gradient * of_input
            lengths += np.sqrt((of_gradient + WIDTH * UNDERFLOW) * (of_input + WIDTH * UNDERFLOW))
            for s in range(t):
                square += 2 * of_gradients[record, t, s] * (of_inputs[record, t, s] + biases)
        result[record] = square + summands * EPSILON * lengths**2
    return result


@kernel
def bounds_by_forming(gradient: Floats, inputs: Floats, biases: int) -> Doubles:
    (records, positions, fan_out), fan_in = gradient.shape, inputs.shape[2]
    result, one = np.empty(records), np.ones(1, np.float32)
    for record in range(records):
        own_gradient, own_inputs = gradient[record : record + 1], inputs[record : record + 1]
        weight, bias = np.zeros((1, fan_out, fan_in), np.float32), np.zeros((1, 1, fan_out), np.float32)
        add_weight_gradient(weight[0], bias[0, 0], own_gradient, own_inputs, one)
        square = squared_norms(weight)[0] + biases * squared_norms(bias)[0] + fan_in * fan_out * TINY
        # A position whose square overflows float32 gives no bound, as with Gram matrices.
        of_gradient = squared_norms(own_gradient.reshape(positions, 1, -1)).astype(np.float32).astype(np.float64)
        of_inputs = squared_norms(own_inputs.reshape(positions, 1, -1)).astype(np.float32).astype(np.float64) + biases
        lengths = np.sqrt((of_gradient + UNDERFLOW) * (of_inputs + UNDERFLOW)).sum()
        result[record] = (np.sqrt(square) + 2 * positions * EPSILON * lengths) ** 2
    return result
