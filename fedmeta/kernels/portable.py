"""What the fast path asks of a device, written in plain torch. A GPU runs these, and the CPU has compiled ones."""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fedmeta.errors import InputError

Array = Any
"""A NumPy array for the compiled kernels, whose small operations cost a fraction of a tensor's. Else a tensor."""

EPSILON = torch.finfo(torch.float32).eps
TINY = torch.finfo(torch.float32).tiny
UNDERFLOW = TINY / EPSILON
"""Added to a squared length, it makes a relative error bound cover squares that underflowed."""


class Recurrence(NamedTuple):
    states: Array
    previous: Array
    """The state before each position."""
    cells: Array
    gates: Array


class Kernels:
    """Activations are [records, positions, width], and factors and bounds are [records].

    Where `stacks` is true, every array, a weight too, may have an axis of clients in front.
    """

    stacks = True
    rounds_rows_alike = False
    """Whether a record's results have the same bits in a batch of any size."""

    def __init__(self, device: torch.device) -> None:
        if torch.backends.cuda.matmul.fp32_precision not in ("none", "ieee"):
            raise InputError('the clip bound needs whole float32 products; leave torch\'s matmul precision "highest"')
        # NVIDIA's libraries read this themselves, whatever torch asks of them.
        if os.environ.get("NVIDIA_TF32_OVERRIDE") not in (None, "", "0"):
            raise InputError("the clip bound needs whole float32 products; unset NVIDIA_TF32_OVERRIDE")
        self.device = device

    def in_bfloat16(self) -> "Kernels":
        """Kernels that round the two sides of their products so, if that is quicker here. Else these."""
        return self

    def kept(self, gradient: Array, /) -> Array:
        """An affine map's output gradient, in the form in which the products and the bounds take it."""
        return gradient

    def array(self, tensor: Tensor) -> Array:
        """Shares the memory of a contiguous tensor on the device, and copies any other."""
        return tensor.detach().to(self.device)

    def tensor(self, array: Array, /) -> Tensor:
        """Shares the memory."""
        tensor: Tensor = array
        return tensor

    def from_host(self, values: NDArray[Any], /) -> Array:
        return torch.from_numpy(values).to(self.device)

    def to_host(self, array: Array, /) -> NDArray[Any]:
        return np.asarray(array.cpu())

    def affine(self, inputs: Array, weight: Array, bias: Array | None) -> Array:
        outputs = inputs.flatten(-3, -2) @ weight.mT
        return (outputs if bias is None else outputs.add_(bias[..., None, :])).view(*inputs.shape[:-1], -1)

    def input_gradient(self, gradient: Array, weight: Array, /) -> Array:
        return self.affine(gradient, weight.mT, None)

    def add_weight_gradient(
        self, total: Array, bias_total: Array | None, gradient: Array, inputs: Array, factors: Array
    ) -> None:
        """Add each record's gradient times its factor. A factor of zero drops NaNs too."""
        transposed = gradient.masked_fill(factors[..., None, None] == 0, 0).flatten(-3, -2).mT
        scaled = _scaled(torch.cat([inputs, torch.ones_like(inputs[..., :1])], dim=-1), factors)
        # In float32, a record's positions that are far above the clip and cancel would round the other records.
        sums = (transposed.double() @ scaled.flatten(-3, -2).double()).float()
        total += sums[..., :-1]
        if bias_total is not None:
            bias_total += sums[..., -1]

    def bounds_by_grams(self, gradient: Array, inputs: Sequence[Array], biases: int) -> Array:
        """`sum(G G^T * A A^T)` in float64, where A joins the inputs and a 1 for each bias, plus all that float32
        can have lost, which is everything when positions cancel.

        A float32 dot product whose terms go through n additions errs by at most `n * eps / 2` times the two lengths.
        So the whole sum errs by at most `(n_G + n_A) * eps / 2 * (sum_t |g_t| |a_t|)^2`. The bound adds twice that, and
        `2 * positions * eps` times the same square for the rounding of the clipped sum itself.
        """
        joined = torch.cat(list(inputs), dim=-1)
        of_gradient, of_inputs = (gradient @ gradient.mT).double(), (joined @ joined.mT).double() + biases
        lengths = ((of_gradient + UNDERFLOW) * (of_inputs + UNDERFLOW)).diagonal(0, -2, -1).sqrt().sum(-1)
        summands = gradient.shape[-1] + joined.shape[-1] + 2 * gradient.shape[-2]
        return (of_gradient * of_inputs).sum((-2, -1)) + summands * EPSILON * lengths.square()

    def bounds_by_forming(self, gradient: Array, inputs: Sequence[Array], biases: int) -> Array:
        """The same kind of bound from each record's gradient itself, which costs less when positions are many."""
        joined = torch.cat([*inputs, gradient.new_ones(*gradient.shape[:-1], biases)], dim=-1)
        formed = (gradient.mT.double() @ joined.double()).square().sum((-2, -1)).sqrt()
        of_gradient, of_inputs = (each.square().sum(-1).double() + UNDERFLOW for each in (gradient, joined))
        return (formed + 2 * gradient.shape[-2] * EPSILON * (of_gradient * of_inputs).sqrt().sum(-1)).square()

    def recur(self, gates: Array, weight: Array) -> Recurrence:
        """Run an LSTM layer from the input's part of its gates [rows, positions, 4 * hidden], and use those up."""
        states = [gates.new_zeros(*gates.shape[:-2], weight.shape[-1])]
        cells = states.copy()
        for sums in gates.unbind(-2):
            admit, forget, candidate, emit = sums.add_(states[-1] @ weight.mT).chunk(4, -1)
            cells.append(forget.sigmoid_() * cells[-1] + admit.sigmoid_() * candidate.tanh_())
            states.append(emit.sigmoid_() * cells[-1].tanh())
        return Recurrence(torch.stack(states[1:], -2), torch.stack(states[:-1], -2), torch.stack(cells[1:], -2), gates)

    def recur_back(self, run: Recurrence, weight: Array, of_states: Array) -> Array:
        """The gradient of the gates' sums. It uses the recurrence's gates up."""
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
        return run.gates

    def cross_entropy(self, logits: Array, targets: Array, gradient: Array) -> Array:
        """Each record's mean over its targets, but for negative ones. It writes `gradient`, which may be `logits`."""
        known, places = targets[..., None] >= 0, targets[..., None].clamp(min=0)
        shares = known / known.sum(-2, keepdim=True).clamp(min=1)
        log_chances = logits.log_softmax(-1).masked_fill_(~known, 0)
        losses = -(log_chances.gather(-1, places) * shares).sum((-2, -1))
        torch.mul(log_chances.exp_(), shares, out=gradient).scatter_add_(-1, places, -shares)
        return losses

    def loss_gradient(self, inputs: Array, weight: Array, bias: Array | None, targets: Array) -> Array:
        """Of the cross-entropy by an affine map's outputs, as it is `kept`."""
        logits = self.affine(inputs, weight, bias)
        self.cross_entropy(logits, targets, gradient=logits)
        return logits

    def look_up(self, table: Array, tokens: Array) -> Array:
        return table[_rows_of(table, tokens)]

    def merge_repeats(self, tokens: Array, gradient: Array) -> Array:
        """Move the gradients of all of a token's positions in a record to its first."""
        same = tokens[..., :, None] == tokens[..., None, :]
        is_first = ~same.tril(-1).any(-1, keepdim=True)
        return (same & is_first).float() @ gradient

    def squared_norms(self, rows: Array) -> Array:
        """Of each record, in float64."""
        return rows.double().square().sum((-2, -1))

    def take_rows(self, total: Array, rows: Array, /) -> Array:
        """Move distinct rows out of one table, and leave zeros."""
        taken = total.index_select(0, rows)
        total.index_fill_(0, rows, 0)
        return taken

    def add_rows(self, total: Array, tokens: Array, rows: Array, factors: Array, /) -> None:
        """The tokens must have passed `look_up`. A factor of zero drops NaNs too."""
        total.index_put_(_rows_of(total, tokens), _scaled(rows, factors), accumulate=True)


def _scaled(values: Tensor, factors: Tensor) -> Tensor:
    return (values * factors[..., None, None]).masked_fill_(factors[..., None, None] == 0, 0)


def _rows_of(table: Tensor, tokens: Tensor) -> tuple[Tensor, ...]:
    """An index by which each of a stack's clients reads its own table."""
    return (tokens,) if table.dim() == 2 else (torch.arange(len(table), device=table.device)[:, None, None], tokens)
