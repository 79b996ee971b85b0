"""The built-in LSTM's clipped sum in bfloat16, as one compiled call. It has the same bits as its layers in turn.

With products this quick, the Python between the layers would be a tenth of a small model's training.
"""

import math

import numpy as np

from fedmeta.kernels.compiling import Floats, Integers, kernel
from fedmeta.kernels.halves.norms import bounds_in_pairs
from fedmeta.kernels.halves.packing import in_pairs
from fedmeta.kernels.halves.products import affine, input_gradient, loss_gradient
from fedmeta.kernels.halves.recurrence import recur, recur_back
from fedmeta.kernels.halves.sums import add_weight_gradient
from fedmeta.kernels.rows import add_rows, look_up, merge_repeats, squared_norms
from fedmeta.privacy.mechanisms import clip_factor
from fedmeta.training.flat import Layout

# The places of the parameters: the embedding, then these for each depth, and last the output's weight and bias.
_FROM_INPUT, _FROM_STATE, _FIRST_BIAS, _SECOND_BIAS, _PER_DEPTH = range(5)


def spans_of(layout: Layout, depths: range) -> Integers | None:
    """For each parameter, its start, its end and its rows. None if a model's own code changed the parameters."""
    of_lstm = [f"lstm.{name}_l{depth}" for depth in depths for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")]
    if list(layout) != ["embedding.weight", *of_lstm, "output.weight", "output.bias"]:
        return None
    ends = np.cumsum([math.prod(shape) for shape in layout.values()])
    return np.stack([np.append(0, ends[:-1]), ends, [shape[0] for shape in layout.values()]], axis=1)


@kernel
def add_clipped_records(
    sums: Floats, weights: Floats, spans: Integers, tokens: Integers, targets: Integers, window: int, clip: float
) -> None:
    (records, positions), output, depths = tokens.shape, spans[-2], spans[1:-2].reshape(-1, _PER_DEPTH, 3)
    values, runs = look_up(_matrix(weights, spans[0]), tokens), []
    for own in depths:
        bias = _vector(weights, own[_FIRST_BIAS]) + _vector(weights, own[_SECOND_BIAS])
        gates = affine(values, _matrix(weights, own[_FROM_INPUT]), bias).reshape(-1, window, len(bias))
        states, previous, cells = recur(gates, _matrix(weights, own[_FROM_STATE]))
        runs.append((values, previous.reshape(records, positions, -1), gates, cells))
        values = states.reshape(records, positions, -1)

    of_logits = loss_gradient(values, _matrix(weights, output), _vector(weights, spans[-1]), targets)
    gradient, of_gates = input_gradient(of_logits, _matrix(weights, output)), []
    of_output, of_lstm = bounds_in_pairs(of_logits, (values,), np.int64(1)), np.zeros(records)
    for depth in range(len(depths) - 1, -1, -1):
        own, (_, _, gates, cells) = depths[depth], runs[depth]
        recur_back(gates, cells, _matrix(weights, own[_FROM_STATE]), gradient.reshape(cells.shape))
        of_gates.append(in_pairs(gates.reshape(records, positions, -1)))
        gradient = input_gradient(of_gates[-1], _matrix(weights, own[_FROM_INPUT]))
    for depth in range(len(depths)):
        of_lstm += bounds_in_pairs(of_gates[-1 - depth], runs[depth][:2], np.int64(2))
    rows = merge_repeats(tokens, gradient)

    of_embedding, factors = squared_norms(rows), np.empty(records, np.float32)
    for record in range(records):
        factors[record] = clip_factor(math.sqrt(of_embedding[record] + of_lstm[record] + of_output[record]), clip)
    add_rows(_matrix(sums, spans[0]), tokens, rows, factors)
    for depth, own in enumerate(depths):
        for source, inputs in enumerate(runs[depth][:2]):
            totals = _matrix(sums, own[_FROM_INPUT + source]), _vector(sums, own[_FIRST_BIAS + source])
            add_weight_gradient(*totals, of_gates[-1 - depth], inputs, factors)
    add_weight_gradient(_matrix(sums, output), _vector(sums, spans[-1]), of_logits, values, factors)


@kernel
def _vector(flat: Floats, span: Integers) -> Floats:
    return flat[span[0] : span[1]]


@kernel
def _matrix(flat: Floats, span: Integers) -> Floats:
    return _vector(flat, span).reshape(span[2], -1)
