"""The kernels in plain torch, for a GPU. Several clients may be stacked along a first axis."""

from collections.abc import Sequence
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from fedmeta.errors import InputError
from fedmeta.kernels.interface import EPSILON, UNDERFLOW, Recurrence


class Portable:
    stacks = True
    rounds_rows_alike = False

    def __init__(self, device: torch.device) -> None:
        if torch.get_float32_matmul_precision() != "highest":
            raise InputError('the clip bound needs whole float32 products; leave torch\'s matmul precision "highest"')
        self.device = device

    def array(self, tensor: Tensor) -> Tensor:
        return tensor.detach().to(self.device)

    def tensor(self, array: Tensor) -> Tensor:
        return array

    def from_host(self, values: NDArray[Any]) -> Tensor:
        return torch.from_numpy(values).to(self.device)

    def to_host(self, array: Tensor) -> NDArray[Any]:
        return array.cpu().numpy()

    def affine(self, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        outputs = inputs.flatten(-3, -2) @ weight.mT
        return (outputs if bias is None else outputs.add_(bias[..., None, :])).view(*inputs.shape[:-1], -1)

    def input_gradient(self, gradient: Tensor, weight: Tensor) -> Tensor:
        return self.affine(gradient, weight.mT, None)

    def add_weight_gradient(
        self, total: Tensor, bias_total: Tensor | None, gradient: Tensor, inputs: Tensor, factors: Tensor
    ) -> None:
        transposed = gradient.masked_fill(factors[..., None, None] == 0, 0).flatten(-3, -2).mT
        scaled = _scaled(torch.cat([inputs, torch.ones_like(inputs[..., :1])], dim=-1), factors)
        # In float32, a record's positions that are far above the clip and cancel would round the other records.
        sums = (transposed.double() @ scaled.flatten(-3, -2).double()).float()
        total += sums[..., :-1]
        if bias_total is not None:
            bias_total += sums[..., -1]

    def bounds_by_grams(self, gradient: Tensor, inputs: Sequence[Tensor], biases: int) -> Tensor:
        joined = torch.cat(list(inputs), dim=-1)
        of_gradient, of_inputs = (gradient @ gradient.mT).double(), (joined @ joined.mT).double() + biases
        lengths = ((of_gradient + UNDERFLOW) * (of_inputs + UNDERFLOW)).diagonal(0, -2, -1).sqrt().sum(-1)
        summands = gradient.shape[-1] + joined.shape[-1] + 2 * gradient.shape[-2]
        return (of_gradient * of_inputs).sum((-2, -1)) + summands * EPSILON * lengths.square()

    def bounds_by_forming(self, gradient: Tensor, inputs: Sequence[Tensor], biases: int) -> Tensor:
        joined = torch.cat([*inputs, gradient.new_ones(*gradient.shape[:-1], biases)], dim=-1)
        formed = (gradient.mT.double() @ joined.double()).square().sum((-2, -1)).sqrt()
        of_gradient, of_inputs = (each.square().sum(-1).double() + UNDERFLOW for each in (gradient, joined))
        return (formed + 2 * gradient.shape[-2] * EPSILON * (of_gradient * of_inputs).sqrt().sum(-1)).square()

    def recur(self, gates: Tensor, weight: Tensor) -> Recurrence:
        states = [gates.new_zeros(*gates.shape[:-2], weight.shape[-1])]
        cells = states.copy()
        for sums in gates.unbind(-2):
            admit, forget, candidate, emit = sums.add_(states[-1] @ weight.mT).chunk(4, -1)
            cells.append(forget.sigmoid_() * cells[-1] + admit.sigmoid_() * candidate.tanh_())
            states.append(emit.sigmoid_() * cells[-1].tanh())
        return Recurrence(torch.stack(states[1:], -2), torch.stack(states[:-1], -2), torch.stack(cells[1:], -2), gates)

    def recur_back(self, run: Recurrence, weight: Tensor, of_states: Tensor) -> Tensor:
        gates, cells = run.gates.unbind(-2), run.cells.unbind(-2)
        from_later_state = from_later_cell = before_start = torch.zeros_like(cells[0])
        for t in reversed(range(len(gates))):
            admit, forget, candidate, emit = gates[t].chunk(4, -1)
            squashed, of_state = cells[t].tanh(), of_states[..., t, :] + from_later_state
            of_cell = from_later_cell + of_state * emit * (1 - squashed.square())
            from_later_cell = of_cell * forget
            of_sums = (
                of_cell * candidate * (admit * (1 - admit)),
                of_cell * (cells[t - 1] if t else before_start) * (forget * (1 - forget)),
                of_cell * admit * (1 - candidate.square()),
                of_state * squashed * (emit * (1 - emit)),
            )
            from_later_state = gates[t].copy_(torch.cat(of_sums, -1)) @ weight
        of_gates: Tensor = run.gates
        return of_gates

    def cross_entropy(self, logits: Tensor, targets: Tensor, gradient: Tensor) -> Tensor:
        known, places = targets[..., None] >= 0, targets[..., None].clamp(min=0)
        shares = known / known.sum(-2, keepdim=True).clamp(min=1)
        log_chances = logits.log_softmax(-1).masked_fill_(~known, 0)
        losses = -(log_chances.gather(-1, places) * shares).sum((-2, -1))
        torch.mul(log_chances.exp_(), shares, out=gradient).scatter_add_(-1, places, -shares)
        return losses

    def look_up(self, table: Tensor, tokens: Tensor) -> Tensor:
        return table[_rows_of(table, tokens)]

    def merge_repeats(self, tokens: Tensor, gradient: Tensor) -> Tensor:
        same = tokens[..., :, None] == tokens[..., None, :]
        is_first = ~same.tril(-1).any(-1, keepdim=True)
        return (same & is_first).float() @ gradient

    def squared_norms(self, rows: Tensor) -> Tensor:
        return rows.double().square().sum((-2, -1))

    def take_rows(self, total: Tensor, rows: Tensor) -> Tensor:
        taken = total.index_select(0, rows)
        total.index_fill_(0, rows, 0)
        return taken

    def add_rows(self, total: Tensor, tokens: Tensor, rows: Tensor, factors: Tensor) -> None:
        total.index_put_(_rows_of(total, tokens), _scaled(rows, factors), accumulate=True)


def _scaled(values: Tensor, factors: Tensor) -> Tensor:
    return (values * factors[..., None, None]).masked_fill_(factors[..., None, None] == 0, 0)


def _rows_of(table: Tensor, tokens: Tensor) -> tuple[Tensor, ...]:
    """An index by which each of a stack's clients reads its own table."""
    return (tokens,) if table.dim() == 2 else (torch.arange(len(table), device=table.device)[:, None, None], tokens)
