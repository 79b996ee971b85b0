"""The recurrent half of an LSTM layer, with a backward pass that yields the gates' gradients."""

from typing import Any

import numpy as np
import torch
from numba import njit
from torch import Tensor

from fedmeta.simd import Floats, f32, sigmoid, tanh


class LstmRecurrence(torch.autograd.Function):
    """The input's part of the gates [rows, positions, 4 * hidden] to all states and the last cell.

    torch's own LSTM hides the gates' gradients. Here a position costs one product and one kernel each way.
    """

    @staticmethod
    def forward(ctx: Any, from_inputs: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
        gates = from_inputs.clone(memory_format=torch.contiguous_format)
        cells, squashed, states = (gates.new_empty(*gates.shape[:2], weight.shape[1]) for _ in range(3))
        kept = (gates.numpy(), cells.numpy(), squashed.numpy())
        ctx.kept, ctx.weight = kept, weight
        state_values, by_position, transposed = states.numpy(), states.unbind(1), weight.T
        for position, gate in enumerate(gates.unbind(1)):
            if position:
                gate.addmm_(by_position[position - 1], transposed)
            _advance(position, *kept, state_values)
        return states, cells[:, -1].clone()

    @staticmethod
    def backward(ctx: Any, of_states: Tensor, of_last_cell: Tensor) -> tuple[Tensor, None]:
        kept: tuple[Floats, Floats, Floats] = ctx.kept
        of_gates = torch.empty(kept[0].shape)
        of_states, of_cell = (each.clone(memory_format=torch.contiguous_format) for each in (of_states, of_last_cell))
        gradients = (of_states.numpy(), of_cell.numpy(), of_gates.numpy())
        by_position = of_states.unbind(1)
        for position, of_gate in reversed(list(enumerate(of_gates.unbind(1)))):
            _retreat(position, *kept, *gradients)
            if position:
                by_position[position - 1].addmm_(of_gate, ctx.weight)
        return of_gates, None


@njit(cache=True, fastmath={"contract"}, error_model="numpy")
def _advance(position: int, gates: Floats, cells: Floats, squashed: Floats, states: Floats) -> None:
    """Activate one position's gates in place, and write its cell and state."""
    hidden = states.shape[2]
    before_start = np.zeros(hidden, np.float32)
    for row in range(len(gates)):
        admit, forget, candidate, emit = _quarters(gates[row, position], hidden)
        cell, squash, state = cells[row, position], squashed[row, position], states[row, position]
        earlier = cells[row, position - 1] if position else before_start
        for gate in (admit, forget, emit):
            for i in range(hidden):
                gate[i] = sigmoid(gate[i])
        for i in range(hidden):
            candidate[i] = tanh(candidate[i])
        for i in range(hidden):
            cell[i] = forget[i] * earlier[i] + admit[i] * candidate[i]
        for i in range(hidden):
            squash[i] = tanh(cell[i])
            state[i] = emit[i] * squash[i]


@njit(cache=True, fastmath={"contract"}, error_model="numpy")
def _retreat(
    position: int, gates: Floats, cells: Floats, squashed: Floats, of_states: Floats, of_cells: Floats, of_gates: Floats
) -> None:
    """Write one position's gate gradients, and carry the cell's gradient to the position before."""
    hidden, one = cells.shape[2], f32(1)
    before_start = np.zeros(hidden, np.float32)
    for row in range(len(gates)):
        admit, forget, candidate, emit = _quarters(gates[row, position], hidden)
        of_admit, of_forget, of_candidate, of_emit = _quarters(of_gates[row, position], hidden)
        squash, of_state, of_cell = squashed[row, position], of_states[row, position], of_cells[row]
        earlier = cells[row, position - 1] if position else before_start
        for i in range(hidden):
            of_emit[i] = of_state[i] * squash[i] * (emit[i] * (one - emit[i]))
            of_cell[i] += of_state[i] * emit[i] * (one - squash[i] * squash[i])
        for i in range(hidden):
            of_admit[i] = of_cell[i] * candidate[i] * (admit[i] * (one - admit[i]))
            of_candidate[i] = of_cell[i] * admit[i] * (one - candidate[i] * candidate[i])
        for i in range(hidden):
            of_forget[i] = of_cell[i] * earlier[i] * (forget[i] * (one - forget[i]))
            of_cell[i] *= forget[i]


@njit(inline="always")
def _quarters(gates: Floats, hidden: int) -> tuple[Floats, Floats, Floats, Floats]:
    return gates[:hidden], gates[hidden : 2 * hidden], gates[2 * hidden : 3 * hidden], gates[3 * hidden :]
