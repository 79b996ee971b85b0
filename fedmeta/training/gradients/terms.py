"""One layer's share of each record's gradient, held as the layer's inputs and output gradients."""

from collections.abc import Mapping, Sequence
from typing import Protocol

import numpy as np
import torch
from numba import njit
from numpy.typing import NDArray
from torch import Tensor, nn

from fedmeta.simd import Floats
from fedmeta.training.gradients.norms import bounds_by_forming, bounds_by_grams

KeptRows = Mapping[str, Tensor]
"""For some tables, by parameter name, the ascending rows outside which a gradient counts as zero."""


class Term(Protocol):
    def squared_norm_bounds(self) -> Tensor:
        """For each record, in float64, a bound on this share's squared norm that holds whatever the rounding."""

    def add_scaled(self, factors: Tensor) -> None:
        """Add each record's share times its factor to the parameters' gradients. Zero drops NaNs too."""


class AffineTerm:
    """A record's gradient for a weight is the sum over its positions of `outer(gradient, input)`."""

    def __init__(
        self,
        weights: Sequence[tuple[Tensor, Tensor]],
        biases: Sequence[Tensor],
        gradient: Tensor,
        records: int,
    ) -> None:
        self._weights, self._biases = [weight for weight, _ in weights], biases
        self._gradient = _by_record(gradient, records)
        inputs = [_by_record(values, records) for _, values in weights]
        # A bias is a weight whose input is always 1.
        self._inputs = torch.cat([*inputs, self._gradient.new_ones(*self._gradient.shape[:2], len(biases))], dim=2)

    def squared_norm_bounds(self) -> Tensor:
        _, positions, fan_out = self._gradient.shape
        fan_in = self._inputs.shape[2]
        grams_cost_less = positions * (fan_in + fan_out) <= fan_in * fan_out
        return (bounds_by_grams if grams_cost_less else bounds_by_forming)(self._gradient, self._inputs)

    def add_scaled(self, factors: Tensor) -> None:
        gradient, inputs, scales = self._gradient, self._inputs, factors.numpy()
        if not scales.all():
            gradient, inputs = (each.masked_fill((factors == 0)[:, None, None], 0) for each in (gradient, inputs))
        transposed, start = gradient.flatten(0, 1).T, 0
        scaled = (inputs.numpy() * scales[:, None, None]).reshape(-1, inputs.shape[2])
        for weight in self._weights:
            _gradient_of(weight).addmm_(transposed, torch.from_numpy(scaled[:, start : start + weight.shape[1]]))
            start += weight.shape[1]
        for bias in self._biases:
            _add_positions(_gradient_of(bias).numpy(), gradient.numpy(), scales)


class LookupTerm:
    """A record's gradient for an embedding is one row for each distinct token, which is cheap to form."""

    def __init__(self, layer: nn.Embedding, tokens: Tensor, gradient: Tensor, records: int) -> None:
        self._table, self._tokens = layer.weight, tokens.long().numpy().reshape(records, -1)
        self._rows = _merge_repeats(self._tokens, _by_record(gradient, records).numpy())
        if layer.padding_idx is not None:
            self._rows[self._tokens == layer.padding_idx] = 0

    def keep_only(self, rows: Tensor) -> None:
        self._rows[~np.isin(self._tokens, rows.numpy())] = 0

    def squared_norm_bounds(self) -> Tensor:
        return torch.from_numpy(np.square(self._rows, dtype=np.float64).sum((1, 2)))

    def add_scaled(self, factors: Tensor) -> None:
        _add_rows(_gradient_of(self._table).numpy(), self._tokens, self._rows, factors.numpy())


@njit(cache=True, fastmath={"contract"})
def _add_positions(total: Floats, gradients: Floats, factors: Floats) -> None:
    for record in range(len(gradients)):
        factor = factors[record]
        for position in gradients[record]:
            for i in range(len(total)):
                total[i] += factor * position[i]


@njit(cache=True)
def _merge_repeats(tokens: NDArray[np.int64], gradients: Floats) -> Floats:
    """Move the gradients of all of a token's positions in a record to its first."""
    rows = np.zeros_like(gradients)
    for record in range(len(tokens)):
        first = -1
        for position in np.argsort(tokens[record], kind="mergesort"):
            if first < 0 or tokens[record, position] != tokens[record, first]:
                first = position
            for i in range(rows.shape[2]):
                rows[record, first, i] += gradients[record, position, i]
    return rows


@njit(cache=True, fastmath={"contract"})
def _add_rows(table: Floats, tokens: NDArray[np.int64], rows: Floats, factors: Floats) -> None:
    for record in np.flatnonzero(factors):
        for position in range(tokens.shape[1]):
            total, row, factor = table[tokens[record, position]], rows[record, position], factors[record]
            for i in range(len(total)):
                total[i] += factor * row[i]


def _by_record(values: Tensor, records: int) -> Tensor:
    return values.detach().reshape(records, -1, values.shape[-1]).contiguous()


def _gradient_of(parameter: Tensor) -> Tensor:
    assert parameter.grad is not None
    return parameter.grad
