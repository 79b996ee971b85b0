"""Builds a user's own model."""

import inspect
from copy import deepcopy

import torch
from torch import nn

from fedmeta.errors import InputError
from fedmeta.models.settings import Architecture
from fedmeta.plugin_names import NamedObject, blaming


def build_from_factory(settings: Architecture, vocabulary: int, **offered: int) -> nn.Module:
    """Only a name that its host has resolved is called. One that came in a file or a message imports nothing."""
    name = settings.name
    if not isinstance(name, NamedObject):
        raise InputError(f"the model {name!r} is not built in, and its factory was not given")
    with blaming(f"model factory {name!r}", InputError):
        asked = {key: each for key, each in offered.items() if key in inspect.signature(name.target).parameters}
        return checked_model(name.target(vocabulary, **asked, **deepcopy(settings.options)), name)


def checked_model(module: object, name: str) -> nn.Module:
    if not isinstance(module, nn.Module):
        raise InputError(f"the model factory {name!r} returned a {type(module).__name__}, not a torch.nn.Module")
    for key, parameter in module.named_parameters():
        if nn.parameter.is_lazy(parameter) or parameter.dtype != torch.float32:
            raise InputError(f"the parameter {key!r} of the model {name!r} is lazy or not float32")
    if not any(parameter.requires_grad for parameter in module.parameters()):
        raise InputError(f"the model {name!r} has no parameter to train")
    return _without_dropout(module)


def _without_dropout(module: nn.Module) -> nn.Module:
    """A record's mask would depend on its place in the batch, so one more record would change the others' gradients."""
    for layer in module.modules():
        # Opacus and cuDNN give gradients only for layers that are training.
        layer.training = any(True for _ in layer.parameters(recurse=False))
        if isinstance(layer, nn.RNNBase | nn.MultiheadAttention):
            layer.dropout = 0.0
    return module
