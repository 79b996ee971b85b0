"""Refuses a model in which one record can affect another's gradient, which no clip could bound."""

from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from itertools import product
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor, nn

from fedmeta.errors import InputError
from fedmeta.tasks.task import Task
from fedmeta.training.flat import layer_of

_ROWS = 5


class _Activation(NamedTuple):
    made_by: str
    values: Tensor


def refuse_unprivate_layers(module: nn.Module) -> None:
    for name, layer in module.named_modules():
        if isinstance(layer, nn.modules.batchnorm._BatchNorm):
            _refuse(module, name, "mixes the records of a batch")
        if getattr(layer, "track_running_stats", False):
            _refuse(module, name, "keeps statistics of the records it has seen")
        if isinstance(layer, nn.Embedding | nn.EmbeddingBag) and (layer.max_norm or layer.scale_grad_by_freq):
            _refuse(module, name, "changes its rows or gradients by what the whole batch holds")


@torch.random.fork_rng(devices=[])
def refuse_unprivate_behaviour(module: nn.Module, task: Task) -> None:
    """Runs the model on made-up rows, and again with one of them changed. This is a test, not a proof."""
    windows = task.made_up_windows(_ROWS, torch.Generator().manual_seed(0))
    before = {name: tensor.detach().clone() for name, tensor in _state(module).items()}
    first = _activations(module, task, windows)
    for name, tensor in _state(module).items():
        if name not in before or tensor.shape != before[name].shape or not tensor.allclose(before[name], 0, 0, True):
            _refuse(module, layer_of(name), "keeps statistics of the records it has seen, or changes its weights")
    for one, again in zip(first, _activations(module, task, windows), strict=False):
        if _share_changed(one, again):
            _refuse(module, one.made_by, "draws random numbers or remembers earlier records")
    for row, odd in product((0, _ROWS - 1), task.odd_windows()):
        other = windows.clone()
        other[row] = odd
        second, rest = _activations(module, task, other), torch.arange(_ROWS) != row
        if not first[-1].values[rest].allclose(second[-1].values[rest], rtol=1e-5, atol=1e-6):
            spread = (a.made_by for a, b in zip(first, second, strict=False) if _share_changed(a, b) > 1 / _ROWS)
            hint = "; it may need batch_first=True"
            name = next(spread, "")
            is_sequence_first = getattr(module.get_submodule(name), "batch_first", True) is False
            _refuse(module, name, "mixes the records of a batch", hint if is_sequence_first else "")


def _state(module: nn.Module) -> dict[str, Tensor]:
    return {**dict(module.named_parameters()), **dict(module.named_buffers())}


def _activations(module: nn.Module, task: Task, windows: Tensor) -> list[_Activation]:
    """All that enters or leaves a layer, in order, and last the outputs."""
    seen: list[_Activation] = []
    running = [""]

    def enter(name: str, _layer: nn.Module, inputs: Any) -> None:
        seen.extend(_Activation(running[-1], each) for each in _tensors(inputs))
        running.append(name)

    def leave(_layer: nn.Module, _inputs: Any, outputs: Any) -> None:
        name = running.pop()
        seen.extend(_Activation(name, each) for each in _tensors(outputs))

    with ExitStack() as hooks:
        for name, layer in module.named_modules():
            hooks.enter_context(layer.register_forward_pre_hook(partial(enter, name)))
            hooks.enter_context(layer.register_forward_hook(leave))
        try:
            outputs = task.outputs_on(module, windows)
        except InputError:
            raise
        except Exception as error:
            where = f"in the layer {running[-1]!r} " if running[-1] else ""
            raise InputError(
                f"the model failed {where}on windows of shape {list(windows.shape)}: {type(error).__name__}: {error}"
            ) from error
    return [*seen, _Activation("", outputs.detach())]


def _tensors(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value.detach().clone()
    elif isinstance(value, tuple | list):
        yield from (tensor for part in value for tensor in _tensors(part))


def _share_changed(one: _Activation, other: _Activation) -> float:
    if one.values.shape != other.values.shape:
        return 1.0
    return int((~one.values.isclose(other.values, 0, 0, equal_nan=True)).sum()) / max(1, one.values.numel())


def _refuse(module: nn.Module, name: str, cause: str, hint: str = "") -> NoReturn:
    culprit = f"the layer {name!r}" if name else "the model's own forward"
    kind = type(module.get_submodule(name)).__name__
    raise InputError(f"{culprit} ({kind}) {cause}, so it cannot be trained privately{hint}")
