"""Bounds on each record's squared gradient norm for an affine map, which hold whatever float32 rounds."""

from collections.abc import Sequence

import torch
from torch import Tensor

from fedmeta.kernels.interface import EPSILON, TINY, UNDERFLOW, Array, Kernels

# Positions that cancel may lower a norm by this factor at most, against unrelated ones of equal length.
_MOST_CANCELLATION = 16


def affine_bounds(kernels: Kernels, gradient: Array, inputs: Sequence[Array], biases: int) -> Array:
    """A record's gradient is the sum over its positions of `outer(gradient, input)`. A bias's input is always 1."""
    positions, fan_out = gradient.shape[-2:]
    fan_in = sum(each.shape[-1] for each in inputs) + biases
    if positions * (fan_in + fan_out) <= 2 * fan_in * fan_out:
        return kernels.bounds_by_grams(gradient, inputs, biases)
    gradient = kernels.tensor(gradient)
    joined = torch.cat([*map(kernels.tensor, inputs), gradient.new_ones(*gradient.shape[:-1], biases)], dim=-1)
    return kernels.array(_bounds_by_forming(gradient, joined))


def _bounds_by_forming(gradient: Tensor, inputs: Tensor) -> Tensor:
    """From each record's gradient itself, which costs less than Gram matrices when positions are many."""
    (positions, fan_out), fan_in = gradient.shape[-2:], inputs.shape[-1]
    by_row = torch.linalg.vector_norm(gradient.mT @ inputs, dim=-1).double()
    formed = (by_row.square().sum(-1) + fan_in * fan_out * TINY).sqrt() * (1 + fan_in * EPSILON)
    of_gradient, of_inputs = (each.square().sum(-1).double() + UNDERFLOW for each in (gradient, inputs))
    lengths = (of_gradient * of_inputs).sqrt().sum(-1)
    # Positions enter the batch's sum one by one. Far above the clip, they would round the other records' share of it.
    least = lengths / (_MOST_CANCELLATION * positions**0.5)
    return torch.maximum(formed + 2 * positions * EPSILON * lengths, least).square()
