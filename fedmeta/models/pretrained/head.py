"""The loss behind a frozen output layer. Logits would be most of a pass's memory, so none is kept."""

from typing import Any

import torch
from torch import Tensor

from fedmeta.kernels.devices import kernels_for
from fedmeta.models.pretrained.products import Matrix


def losses_through(head: Matrix, states: Tensor, targets: Tensor) -> Tensor:
    """Each row's cross-entropy, or zero where its target is negative."""
    losses: Tensor = _HeadLosses.apply(states, targets, head)  # type: ignore[no-untyped-call]
    return losses


class _HeadLosses(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, states: Tensor, targets: Tensor, head: Matrix) -> Tensor:
        kernels, losses = kernels_for(states.device), states.new_zeros(len(states))

        def turn_into_gradient(logits: Tensor, rows: slice) -> None:
            values = kernels.array(logits[:, None])
            losses[rows] = kernels.tensor(kernels.cross_entropy(values, kernels.array(targets[rows, None]), values))

        ctx.gradient = head.there_and_back(states, turn_into_gradient)
        return losses

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None]:
        return ctx.gradient * upstream[:, None], None, None
