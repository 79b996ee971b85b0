"""One layer's share of each record's gradient, held as the layer's inputs and output gradients."""

from collections.abc import Sequence
from typing import Protocol

import torch
from torch import Tensor, nn

_EPSILON = torch.finfo(torch.float32).eps
_TINY = torch.finfo(torch.float32).tiny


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
        if positions * (fan_in + fan_out) <= fan_in * fan_out:
            return _bound_from_grams(_gram(self._gradient), _gram(self._inputs), fan_in + fan_out + positions)
        # With this many positions, forming the gradients costs less than the Gram matrices.
        by_row = torch.linalg.vector_norm(self._gradient.mT @ self._inputs, dim=2).double()
        lengths = _lengths(self._gradient.square().sum(2)) * _lengths(self._inputs.square().sum(2))
        formed = (by_row.square().sum(1) + fan_in * fan_out * _TINY).sqrt() * (1 + fan_in * _EPSILON)
        bounds: Tensor = (formed + 2 * positions * _EPSILON * lengths.sum(1)).square()
        return bounds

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

    def squared_norm_bounds(self) -> Tensor:
        by_row = self._rows.double().square().sum(1)
        return by_row.new_zeros(self._records).index_add_(0, self._owners, by_row)

    def add_scaled(self, factors: Tensor) -> None:
        by_row = factors[self._owners, None]
        _gradient_of(self._table).index_add_(0, self._tokens, (self._rows * by_row).masked_fill_(by_row == 0, 0))


def _bound_from_grams(of_gradients: Tensor, of_inputs: Tensor, summands: int) -> Tensor:
    """`sum(G G^T * A A^T)`, plus all that float32 can have lost, which is everything when positions cancel.

    A float32 dot product of n terms errs by at most `n * eps / 2` times the two lengths, so the whole sum
    errs by at most `summands * eps / 2 * (sum_t |g_t| |a_t|)^2`. Twice that also covers the rounding of the
    clipped sum itself.
    """
    lengths = _lengths(of_gradients.diagonal(dim1=1, dim2=2)) * _lengths(of_inputs.diagonal(dim1=1, dim2=2))
    return (of_gradients * of_inputs).sum((1, 2)) + summands * _EPSILON * lengths.sum(1).square()


def _lengths(squares: Tensor) -> Tensor:
    """The floor makes the relative error bound cover squares that underflowed."""
    return (squares.double() + _TINY / _EPSILON).sqrt()


def _gram(values: Tensor) -> Tensor:
    return (values @ values.mT).double()


def _by_record(values: Tensor, records: int) -> Tensor:
    return values.detach().reshape(records, -1, values.shape[-1])


def _without_dropped(values: Tensor, factors: Tensor) -> Tensor:
    return values if factors.all() else values.masked_fill((factors == 0)[:, None, None], 0)


def _gradient_of(parameter: Tensor) -> Tensor:
    assert parameter.grad is not None
    return parameter.grad
