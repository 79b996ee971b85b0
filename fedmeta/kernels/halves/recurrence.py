"""The recurrent half of an LSTM layer. The states and the gates themselves stay in float32."""

import numpy as np

from fedmeta.kernels.compiling import Flag, Floats, Pairs, kernel, routine
from fedmeta.kernels.halves.packing import (
    multiply_strip,
    pair_rows,
    pair_to_strip,
    room_for_pairs,
    room_for_strips,
    transpose_to_strip,
)
from fedmeta.kernels.products import aligned_empty
from fedmeta.kernels.recurrence import advance, retreat
from fedmeta.kernels.tiles import COLUMNS


@kernel
def recur(gates: Floats, weight: Floats) -> tuple[Floats, Floats, Floats]:
    (rows, positions, fan_out), hidden = gates.shape, weight.shape[1]
    results = aligned_empty(3 * rows * positions, hidden).reshape(3, rows, positions, hidden)
    left, room = room_for_pairs(rows, hidden), room_for_pairs(COLUMNS, hidden)
    strips, by_gate = room_for_strips(fan_out, left.shape[1]), gates.reshape(rows, positions, 4, hidden)
    for i in range(len(strips)):
        transpose_to_strip(strips[i], weight, i * COLUMNS, room)
    for position in range(positions):
        if position:
            _multiply(gates[:, position], results[0, :, position - 1], strips, np.True_, left)
        advance(position, by_gate, results[0], results[1], results[2])
    return results[0], results[1], results[2]


@kernel
def recur_back(gates: Floats, cells: Floats, weight: Floats, of_states: Floats) -> None:
    rows, positions, hidden = cells.shape
    left = room_for_pairs(rows, len(weight))
    strips, by_gate = room_for_strips(hidden, left.shape[1]), gates.reshape(rows, positions, 4, hidden)
    for i in range(len(strips)):
        pair_to_strip(strips[i], weight, i * COLUMNS, np.int64(0), left.shape[1])
    from_later_state, from_later_cell = np.zeros((rows, hidden), np.float32), np.zeros((rows, hidden), np.float32)
    for position in range(positions - 1, -1, -1):
        retreat(position, by_gate, cells, of_states, from_later_state, from_later_cell)
        if position:
            _multiply(from_later_state, gates[:, position], strips, np.False_, left)


@routine
def _multiply(out: Floats, values: Floats, strips: Floats, adding: Flag, room: Pairs) -> None:
    pair_rows(room, values)
    for i in range(len(strips)):
        multiply_strip(out, i * COLUMNS, room, strips[i], None, adding, (strips[i, :0], strips[i, :0]))
