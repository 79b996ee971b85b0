"""Cross-entropy by the fast path's kernel, for autograd. On a CPU, torch's takes twice as long."""

from typing import Any

import torch
from torch import Tensor

from fedmeta.kernels.devices import kernels_for


def mean_cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    """Each record's mean over its targets [records, positions], leaving out the negative ones."""
    losses: Tensor = _MeanCrossEntropy.apply(logits.reshape(*targets.shape, -1), targets)  # type: ignore[no-untyped-call]
    return losses


class _MeanCrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, targets: Tensor) -> Tensor:
        kernels, ctx.gradient = kernels_for(logits.device), logits.new_empty(logits.shape)
        return kernels.tensor(kernels.cross_entropy(*map(kernels.array, (logits, targets, ctx.gradient))))

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
        gradient = ctx.gradient
        del ctx.gradient  # Overwritten: a second backward pass must fail.
        return gradient.mul_(upstream[:, None, None]), None
