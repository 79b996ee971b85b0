"""The recurrent half of an LSTM layer, with a backward pass that yields the gates' gradients."""

from typing import Any

import torch
from torch import Tensor


class LstmRecurrence(torch.autograd.Function):
    """The input's part of the gates [rows, positions, 4 * hidden] to all states and the last cell.

    torch's own LSTM hides the gates' gradients, and autograd over single steps is twice as slow.
    """

    @staticmethod
    def forward(ctx: Any, from_inputs: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
        gates = from_inputs.transpose(0, 1).clone(memory_format=torch.contiguous_format)
        positions, rows, hidden = len(gates), gates.shape[1], weight.shape[1]
        admit, forget, _, emit = (part.unbind() for part in gates.chunk(4, dim=2))
        candidates, squashed, states = gates.new_empty(3, positions, rows, hidden)
        cells = gates.new_zeros(positions + 1, rows, hidden)
        raw, cell, state = gates.chunk(4, dim=2)[2].unbind(), cells.unbind(), states.unbind()
        transposed = weight.T
        for t, (step, candidate, squash) in enumerate(zip(gates, candidates, squashed, strict=True)):
            if t:
                step.addmm_(state[t - 1], transposed)
            candidate.copy_(raw[t]).tanh_()
            step.sigmoid_()
            torch.mul(forget[t], cell[t], out=cell[t + 1]).addcmul_(admit[t], candidate)
            torch.mul(emit[t], torch.tanh(cell[t + 1], out=squash), out=state[t])
        ctx.save_for_backward(gates, candidates, squashed, cells, weight)
        return states.transpose(0, 1).contiguous(), cell[-1].clone()

    @staticmethod
    def backward(ctx: Any, of_states: Tensor, of_last_cell: Tensor) -> tuple[Tensor, None]:
        gates, candidates, squashed, cells, weight = ctx.saved_tensors
        admit, forget, _, emit = gates.chunk(4, dim=2)
        # All that does not depend on the later positions is done for every position at once.
        of_gates = gates - gates * gates
        of_admit, of_forget, of_candidate, of_emit = of_gates.chunk(4, dim=2)
        of_admit.mul_(candidates)
        of_forget.mul_(cells[:-1])
        torch.addcmul(admit, admit * candidates, candidates, value=-1, out=of_candidate)
        of_emit.mul_(squashed)
        state_to_cell = torch.addcmul(emit, emit * squashed, squashed, value=-1).unbind()
        through_cell = of_gates.unflatten(2, (4, -1))[:, :, :3].unbind()
        through_state, steps, forgets, direct = (
            of_emit.unbind(),
            of_gates.unbind(),
            forget.unbind(),
            of_states.unbind(1),
        )

        of_state, of_cell = direct[-1], of_last_cell.clone()
        across_gates = of_cell[:, None]
        for t in reversed(range(len(steps))):
            of_cell.addcmul_(of_state, state_to_cell[t])
            through_cell[t].mul_(across_gates)
            through_state[t].mul_(of_state)
            if t:
                of_cell.mul_(forgets[t])
                of_state = torch.addmm(direct[t - 1], steps[t], weight)
        return of_gates.transpose(0, 1).contiguous(), None
