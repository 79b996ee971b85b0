"""Tells a model's trained parameters from its frozen base."""

import torch
from torch import Tensor, nn

WORD_TABLE = "embedding.weight"


def trained_parameters(module: nn.Module) -> dict[str, nn.Parameter]:
    return {name: parameter for name, parameter in module.named_parameters() if parameter.requires_grad}


def untrained_tensors(module: nn.Module) -> dict[str, Tensor]:
    frozen = {name: parameter for name, parameter in module.named_parameters() if not parameter.requires_grad}
    return {**frozen, **dict(module.named_buffers())}


def base_marks(module: nn.Module) -> dict[str, float]:
    """For each tensor of the base, a number that depends on every value's size, sign and place."""
    marks = {}
    for name, tensor in untrained_tensors(module).items():
        values = tensor.detach().flatten().double().nan_to_num(0, 1, -1)
        marks[name] = float((values.abs() + values / 2) @ torch.linspace(1, 2, len(values), dtype=torch.float64))
    return marks


def has_tied_weights(module: nn.Module) -> bool:
    return len(list(module.parameters())) != len(list(module.named_parameters(remove_duplicate=False)))
