"""Each record's squared gradient norm for an affine map: from the Gram matrices of its positions, or by forming it."""

import numpy as np

from fedmeta.kernels.compiling import Count, Doubles, Floats, Terms, kernel, routine
from fedmeta.kernels.lanes import WIDTH, filled, load, total
from fedmeta.kernels.pairs import add_products
from fedmeta.kernels.portable import EPSILON, TINY, UNDERFLOW
from fedmeta.kernels.products import add_weight_gradient
from fedmeta.kernels.rows import squared_norms


@routine
def add_lower_grams(grams: Doubles, values: Terms) -> int:
    """Two positions against two at a time, which halves the loads. An odd last one is paired with itself.

    Returns the most additions that a term goes through: along its lane, and then across the lanes.
    """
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
    return int(min(width, width // WIDTH + 1 + WIDTH))


@kernel
def bounds_by_grams(gradient: Floats, inputs: tuple[Floats, ...], biases: int) -> Doubles:
    records, positions, _ = gradient.shape
    of_gradients, of_inputs = np.zeros((records, positions, positions)), np.zeros((records, positions, positions))
    additions = add_lower_grams(of_gradients, gradient)
    for each in inputs:
        additions += add_lower_grams(of_inputs, each)
    return bounds_from_grams(of_gradients, of_inputs, biases, additions)


@kernel
def bounds_from_grams(of_gradients: Doubles, of_inputs: Doubles, biases: Count, additions: int) -> Doubles:
    """`additions` are the most that a term of each of their entries went through in float32, together."""
    records, positions, _ = of_gradients.shape
    result, summands = np.empty(records), additions + 2 * positions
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
