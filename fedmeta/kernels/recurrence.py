"""The recurrent half of an LSTM layer. Arrays are [rows, positions, ...], and the gates are in torch's order."""

import numpy as np

from fedmeta.kernels.activations import sigmoid, tanh
from fedmeta.kernels.compiling import Floats, kernel, routine
from fedmeta.kernels.lanes import WIDTH, filled, load, store
from fedmeta.kernels.products import aligned_empty
from fedmeta.kernels.strips import copy_to_strip, multiply_strip
from fedmeta.kernels.tiles import COLUMNS
from fedmeta.kernels.transposing import transpose


@kernel
def recur(gates: Floats, weight: Floats) -> tuple[Floats, Floats, Floats]:
    """Complete and activate the input's part of the gates in place. Returns the states, those before, and the cells."""
    (rows, positions, fan_out), hidden = gates.shape, weight.shape[1]
    results = aligned_empty(3 * rows * positions, hidden).reshape(3, rows, positions, hidden)
    states, previous, cells = results[0], results[1], results[2]
    strips = aligned_empty(-(-fan_out // COLUMNS) * hidden, COLUMNS).reshape(-1, hidden, COLUMNS)
    strips[-1] = 0
    for i in range(len(strips)):
        transpose(strips[i], weight[i * COLUMNS :], np.False_)
    by_gate, nothing = gates.reshape(rows, positions, 4, hidden), (weight[:, :0], weight[:0])
    for position in range(positions):
        completed, left = gates[:, position], states[:, position - 1]
        for i in range(len(strips) if position else 0):
            multiply_strip(completed, i * COLUMNS, left, strips[i], None, np.True_, nothing)
        advance(position, by_gate, states, previous, cells)
    return states, previous, cells


@kernel
def recur_back(gates: Floats, cells: Floats, weight: Floats, of_states: Floats) -> None:
    """Replace the activated gates by the gradients of their sums."""
    rows, positions, hidden = cells.shape
    strips = aligned_empty(-(-hidden // COLUMNS) * len(weight), COLUMNS).reshape(-1, len(weight), COLUMNS)
    for i in range(len(strips)):
        copy_to_strip(strips[i], weight, i * COLUMNS)
    from_later_state, from_later_cell = np.zeros((rows, hidden), np.float32), np.zeros((rows, hidden), np.float32)
    by_gate, nothing = gates.reshape(rows, positions, 4, hidden), (weight[:, :0], weight[:0])
    for position in range(positions - 1, -1, -1):
        retreat(position, by_gate, cells, of_states, from_later_state, from_later_cell)
        for i in range(len(strips) if position else 0):
            multiply_strip(from_later_state, i * COLUMNS, gates[:, position], strips[i], None, np.False_, nothing)


@routine
def advance(t: int, gates: Floats, states: Floats, previous: Floats, cells: Floats) -> None:
    for row in range(len(gates)):
        for unit in range(0, gates.shape[3], WIDTH):
            admit = sigmoid(load(gates, (row, t, 0, unit), 0))
            forget = sigmoid(load(gates, (row, t, 1, unit), 0))
            candidate = tanh(load(gates, (row, t, 2, unit), 0))
            emit = sigmoid(load(gates, (row, t, 3, unit), 0))
            store(gates, (row, t, 0, unit), admit)
            store(gates, (row, t, 1, unit), forget)
            store(gates, (row, t, 2, unit), candidate)
            store(gates, (row, t, 3, unit), emit)
            earlier = load(cells, (row, t - 1, unit), 0) if t else filled(0)
            cell = forget * earlier + admit * candidate
            store(cells, (row, t, unit), cell)
            store(states, (row, t, unit), emit * tanh(cell))
            store(previous, (row, t, unit), load(states, (row, t - 1, unit), 0) if t else filled(0))


@routine
def retreat(
    t: int, gates: Floats, cells: Floats, of_states: Floats, from_later_state: Floats, from_later_cell: Floats
) -> None:
    for row in range(len(gates)):
        for unit in range(0, gates.shape[3], WIDTH):
            admit, forget = load(gates, (row, t, 0, unit), 0), load(gates, (row, t, 1, unit), 0)
            candidate, emit = load(gates, (row, t, 2, unit), 0), load(gates, (row, t, 3, unit), 0)
            earlier = load(cells, (row, t - 1, unit), 0) if t else filled(0)
            squashed = tanh(load(cells, (row, t, unit), 0))
            of_state = load(of_states, (row, t, unit), 0) + load(from_later_state, (row, unit), 0)
            of_cell = load(from_later_cell, (row, unit), 0) + of_state * emit * (1 - squashed * squashed)
            store(gates, (row, t, 0, unit), of_cell * candidate * (admit * (1 - admit)))
            store(gates, (row, t, 1, unit), of_cell * earlier * (forget * (1 - forget)))
            store(gates, (row, t, 2, unit), of_cell * admit * (1 - candidate * candidate))
            store(gates, (row, t, 3, unit), of_state * squashed * (emit * (1 - emit)))
            store(from_later_cell, (row, unit), of_cell * forget)
