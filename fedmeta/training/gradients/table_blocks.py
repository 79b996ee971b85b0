"""The compiled clipped sum of the model of tables, in float64.

Records go through in blocks, and are the last axis of its arrays. A block is always whole, so every record has the
same arithmetic. The network's output is one more layer, and a bias is the weight of one more input, which is 1.
"""

import math
from typing import NamedTuple

import numpy as np

from fedmeta.kernels.compiling import (
    Doubles,
    Floats,
    Integers,
    inlined,
    kernel,
    reordering,
    routine,
)
from fedmeta.privacy.mechanisms import clip_factor

_BLOCK = 128
# It covers the squares of errors that underflowed.
_UNDERFLOW = 1e-290


class Parameters(NamedTuple):
    """Weights, or their gradient."""

    rows: Floats | Doubles
    """Of all the tables, one after another."""
    layers: Doubles
    """[layers, the most outputs, the most inputs]"""


class Examples(NamedTuple):
    """Each is [records, slots, ...]."""

    windows: Floats
    read: Integers
    """For each table, a row of the weights."""
    places: Integers
    """For each table, a row of the gradient, or -1 if it is not kept."""
    shares: Doubles


@kernel
def add_records(
    sums: Parameters, weights: Parameters, sizes: Integers, batch: Examples, clip: float, scale: float
) -> None:
    """`sizes` are the widths from the network's input to its output.

    The model's `scale` is an argument, since the compiled code on disk would outlive a change to a constant.
    """
    records, slots, tables = batch.read.shape
    values = np.zeros((len(sizes), slots, sizes.max() + 1, _BLOCK))
    errors, factors, spare = np.zeros_like(values), np.zeros(_BLOCK), np.zeros(_BLOCK)
    rows = np.zeros((_BLOCK, slots, tables, weights.rows.shape[1]))
    for first in range(0, records, _BLOCK):
        end, count = first + _BLOCK, min(_BLOCK, records - first)
        block = Examples(batch[0][first:end], batch[1][first:end], batch[2][first:end], batch[3][first:end])
        for slot in range(slots):
            _forward(values, weights, sizes, block, slot, scale)
            _backward(errors, values, weights.layers, sizes, block, slot, scale)
        _form_rows(rows, errors, block)
        factors[:] = 0
        for layer in range(len(sizes) - 1):
            _add_squares(factors, values[layer], errors[layer + 1], sizes[layer] + 1, sizes[layer + 1], spare)
        for record in range(_BLOCK):
            norm = math.sqrt(factors[record] + _squares(rows[record].reshape(-1)))
            factors[record] = clip_factor(norm, clip) if record < count else 0
        for layer in range(len(sizes) - 1):
            _drop(values[layer], sizes[layer], factors)
            _drop(errors[layer + 1], sizes[layer + 1], factors)
            total = sums.layers[layer, : sizes[layer + 1], : sizes[layer] + 1]
            _add_layer(total, values[layer], errors[layer + 1], factors, spare)
        _add_rows(sums.rows, rows, factors, block.places)


@routine
def _forward(values: Doubles, weights: Parameters, sizes: Integers, block: Examples, slot: int, scale: float) -> None:
    """Leaves each layer's inputs in `values`, and the log-odds last."""
    (records, _, tables), width, last = block.read.shape, weights.rows.shape[1], len(sizes) - 1
    inputs = values[0, slot]
    for record in range(records):
        for table in range(tables):
            for i in range(width):
                inputs[table * width + i, record] = weights.rows[block.read[record, slot, table], i]
        for i in range(sizes[0] - tables * width):
            inputs[tables * width + i, record] = block.windows[record, slot, 1 + tables + i]
    for layer in range(last):
        values[layer, slot, sizes[layer]] = 1
        gain = scale if layer + 2 == last else 1.0
        for out in range(sizes[layer + 1]):
            outputs = values[layer + 1, slot, out]
            _combine(outputs, weights.layers[layer, out, : sizes[layer] + 1], values[layer, slot])
            for record in range(len(outputs) if layer + 1 < last else 0):
                outputs[record] *= gain * (outputs[record] > 0)
    for table in range(tables):
        for record in range(records):
            values[last, slot, 0, record] += inputs[table * width, record]


@routine
def _backward(
    errors: Doubles, values: Doubles, layers: Doubles, sizes: Integers, block: Examples, slot: int, scale: float
) -> None:
    """Leaves in `errors` the gradient of the network's inputs, and of each layer's sums."""
    last = len(sizes) - 1
    for record in range(len(block.shares)):
        chance = 1 / (1 + math.exp(-values[last, slot, 0, record]))
        errors[last, slot, 0, record] = block.shares[record, slot] * (chance - block.windows[record, slot, 0])
    for layer in range(last - 1, -1, -1):
        gain = scale if layer + 1 == last else 1.0
        for i in range(sizes[layer]):
            of_input, inputs = errors[layer, slot, i], values[layer, slot, i]
            _combine(of_input, layers[layer, : sizes[layer + 1], i], errors[layer + 1, slot])
            for record in range(len(inputs) if layer else 0):
                of_input[record] *= gain * (inputs[record] > 0)


@routine
def _form_rows(rows: Doubles, errors: Doubles, block: Examples) -> None:
    """A record's gradient of each kept row, at the first slot that reads it."""
    (records, slots, tables), width = block.read.shape, rows.shape[-1]
    for record in range(records):
        for slot in range(slots):
            for table in range(tables):
                first, is_kept = 0, block.places[record, slot, table] >= 0
                while block.read[record, first, table] != block.read[record, slot, table]:
                    first += 1
                for i in range(width):
                    rows[record, slot, table, i] = 0
                    rows[record, first, table, i] += is_kept * errors[0, slot, table * width + i, record]
                rows[record, first, table, 0] += is_kept * errors[-1, slot, 0, record]


@routine
def _add_squares(squares: Doubles, values: Doubles, errors: Doubles, inputs: int, outputs: int, spare: Doubles) -> None:
    """Of each record's gradient of a layer. That of one slot is an outer product, and need not be formed."""
    if len(values) > 1:
        for out in range(outputs):
            for i in range(inputs):
                _form(spare, values, errors, i, out)
                for record in range(len(spare)):
                    squares[record] += spare[record] ** 2
        return
    spare[:] = _UNDERFLOW
    for out in range(outputs):
        for record in range(len(spare)):
            spare[record] += errors[0, out, record] ** 2
    for i in range(inputs):
        for record in range(len(spare)):
            squares[record] += values[0, i, record] ** 2 * spare[record]


@routine
def _drop(lines: Doubles, width: int, factors: Doubles) -> None:
    """A factor of zero would keep a NaN. A server's weights decide whose that is, so all records take the same time."""
    for slot in range(len(lines)):
        for i in range(width):
            line = lines[slot, i]
            for record in range(len(line)):
                line[record] = _unless_dropped(line[record], factors[record])


@inlined
def _unless_dropped(value: float, factor: float) -> float:
    return value if factor else 0.0


@routine
def _add_layer(total: Doubles, values: Doubles, errors: Doubles, factors: Doubles, spare: Doubles) -> None:
    """Slots may be far above the clip and cancel, so a record's gradient is finished before it meets another's."""
    for out in range(len(total)):
        if len(values) > 1:
            for i in range(total.shape[1]):
                _form(spare, values, errors, i, out)
                total[out, i] += _dot(spare, factors)
            continue
        for record in range(len(spare)):
            spare[record] = factors[record] * errors[0, out, record]
        for i in range(total.shape[1]):
            total[out, i] += _dot(spare, values[0, i])


@routine
def _add_rows(total: Floats | Doubles, rows: Doubles, factors: Doubles, places: Integers) -> None:
    records, slots, tables = places.shape
    for record in range(records if len(total) else 0):
        factor = factors[record]
        for slot in range(slots):
            for table in range(tables):
                place = max(0, places[record, slot, table])  # A dropped row adds zeros, in the same time.
                for i in range(rows.shape[-1]):
                    total[place, i] += factor * _unless_dropped(rows[record, slot, table, i], factor)


@routine
def _form(entry: Doubles, values: Doubles, errors: Doubles, i: int, out: int) -> None:
    """One entry of each record's gradient."""
    entry[:] = 0
    for slot in range(len(values)):
        for record in range(len(entry)):
            entry[record] += values[slot, i, record] * errors[slot, out, record]


@inlined
def _combine(total: Doubles, weights: Doubles, rows: Doubles) -> None:
    """`weights @ rows`. Taking four rows at a time saves loads and stores of the total."""
    total[:] = 0
    for i in range(0, len(weights) - 3, 4):
        a, b, c, d = weights[i], weights[i + 1], weights[i + 2], weights[i + 3]
        first, second, third, fourth = rows[i], rows[i + 1], rows[i + 2], rows[i + 3]
        for record in range(len(total)):
            total[record] += (a * first[record] + b * second[record]) + (c * third[record] + d * fourth[record])
    for i in range(len(weights) // 4 * 4, len(weights)):
        weight, row = weights[i], rows[i]
        for record in range(len(total)):
            total[record] += weight * row[record]


@reordering
def _dot(first: Doubles, second: Doubles) -> float:
    total = 0.0
    for record in range(len(first)):
        total += first[record] * second[record]
    return total


@reordering
def _squares(values: Doubles) -> float:
    total = 0.0
    for i in range(len(values)):
        total += values[i] * values[i]
    return total
