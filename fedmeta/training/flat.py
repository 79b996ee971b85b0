"""A model's trainable parameters as one vector."""

import math
from collections.abc import Iterable, Mapping

import torch
from torch import Tensor, nn

Layout = Mapping[str, tuple[int, ...]]


def unflatten(vector: Tensor, layout: Layout) -> dict[str, Tensor]:
    """Named views of a flat vector."""
    pieces = vector.split([math.prod(shape) for shape in layout.values()])
    return {name: piece.view(shape) for (name, shape), piece in zip(layout.items(), pieces, strict=True)}


class FlatModel:
    """Makes a module's parameters and their gradients views of two vectors, so that one norm and one pass
    of noise cover them all. Buffers and frozen parameters are in neither: they are never sent or noised.
    """

    def __init__(self, module: nn.Module) -> None:
        named = {name: parameter for name, parameter in module.named_parameters() if parameter.requires_grad}
        self.module = module
        self.parameters = list(named.values())
        self.layout: Layout = {name: tuple(parameter.shape) for name, parameter in named.items()}
        self.weights = torch.cat([parameter.detach().flatten() for parameter in self.parameters])
        self.gradient = torch.zeros_like(self.weights)
        self._weight_views = list(unflatten(self.weights, self.layout).values())
        self._gradient_views = list(unflatten(self.gradient, self.layout).values())
        self.reset(self.weights)

    def reset(self, weights: Tensor) -> None:
        """Start from these weights, with a zero gradient, whatever an optimizer did to the parameters."""
        self.weights.copy_(weights)
        for parameter, view in zip(self.parameters, self._weight_views, strict=True):
            parameter.grad, parameter.data = None, view
        self.zero_gradient()

    def zero_gradient(self, parts: Iterable[Tensor] | None = None) -> None:
        """`parts` are the views of the gradient to clear, if the rest is known to be zero."""
        for part in [self.gradient] if parts is None else parts:
            part.zero_()
        # A view may have been dropped, or replaced by a sparse gradient.
        for parameter, view in zip(self.parameters, self._gradient_views, strict=True):
            parameter.grad = view.detach()


def has_tied_weights(module: nn.Module) -> bool:
    return len(list(module.parameters())) != len(list(module.named_parameters(remove_duplicate=False)))
