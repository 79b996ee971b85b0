"""One layer's share of each record's gradient, held as the layer's inputs and output gradients."""

from collections.abc import Mapping, Sequence
from typing import Protocol

import torch
from torch import Tensor, nn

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
        gradient = _without_dropped(self._gradient, factors).flatten(0, 1).T
        scaled = (_without_dropped(self._inputs, factors) * factors[:, None, None]).flatten(0, 1)
        *by_weight, for_biases = scaled.split([*(weight.shape[1] for weight in self._weights), len(self._biases)], 1)
        for weight, inputs in zip(self._weights, by_weight, strict=True):
            _gradient_of(weight).addmm_(gradient, inputs)
        if self._biases:
            total = gradient @ for_biases[:, 0].contiguous()
            for bias in self._biases:
                _gradient_of(bias).add_(total)


class LookupTerm:
    """A record's gradient for an embedding is one row for each distinct token, which is cheap to form."""

    def __init__(self, layer: nn.Embedding, tokens: Tensor, gradient: Tensor, records: int) -> None:
        self._table, self._records = layer.weight, records
        keys = tokens.reshape(records, -1) + layer.num_embeddings * torch.arange(records)[:, None]
        distinct, row_of_position = keys.flatten().unique(return_inverse=True)
        self._owners, self._tokens = distinct // layer.num_embeddings, distinct % layer.num_embeddings
        self._rows = gradient.new_zeros(len(distinct), layer.embedding_dim)
        self._rows.index_add_(0, row_of_position, gradient.reshape(-1, layer.embedding_dim))
        if layer.padding_idx is not None:
            self._rows[self._tokens == layer.padding_idx] = 0

    def keep_only(self, rows: Tensor) -> None:
        self._rows[~torch.isin(self._tokens, rows)] = 0

    def squared_norm_bounds(self) -> Tensor:
        by_row = self._rows.double().square().sum(1)
        return by_row.new_zeros(self._records).index_add_(0, self._owners, by_row)

    def add_scaled(self, factors: Tensor) -> None:
        by_row = factors[self._owners, None]
        _gradient_of(self._table).index_add_(0, self._tokens, (self._rows * by_row).masked_fill_(by_row == 0, 0))


def _by_record(values: Tensor, records: int) -> Tensor:
    return values.detach().reshape(records, -1, values.shape[-1])


def _without_dropped(values: Tensor, factors: Tensor) -> Tensor:
    return values if factors.all() else values.masked_fill((factors == 0)[:, None, None], 0)


def _gradient_of(parameter: Tensor) -> Tensor:
    assert parameter.grad is not None
    return parameter.grad
