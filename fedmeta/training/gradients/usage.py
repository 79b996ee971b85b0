"""How a model uses its layers, as seen on made-up records."""

import inspect
from collections import defaultdict
from contextlib import ExitStack
from functools import partial
from types import CodeType
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from fedmeta.models.parts import trained_parameters
from fedmeta.tasks.task import Batch, Task, whole_batch
from fedmeta.training.flat import layer_of

_WINDOWS = 16
_WAYS_TO_ANY_LAYER = {"getattr", "get_submodule", "children", "named_children", "modules", "named_modules", "_modules"}


class Usage(NamedTuple):
    unused: frozenset[str] = frozenset()
    """The layers on which no loss depended, and which the model's methods never name. They get no gradient."""
    shared: frozenset[str] = frozenset()
    """The layers whose input was the same for every batch, as a table of positions has."""


ORDINARY = Usage()


def observe_usage(module: nn.Module, task: Task) -> Usage:
    random = torch.Generator().manual_seed(0)

    def made_up(records: int) -> Batch:
        return whole_batch(task.made_up_windows(records, random)[:, None])

    trained, used = trained_parameters(module), set[str]()
    if (loss := task.losses(module, made_up(_WINDOWS)).sum()).requires_grad:
        gradients = torch.autograd.grad(loss, list(trained.values()), allow_unused=True)
        used = {layer_of(name) for name, gradient in zip(trained, gradients, strict=True) if gradient is not None}
    # A layer that waits for rare input is on a branch that no trial has checked, and that may mix records.
    unused = frozenset(name for name in set(map(layer_of, trained)) - used if _is_out_of_reach(module, name))
    return Usage(unused, _with_one_input(module, task, used, [made_up(3), made_up(4)]))


def _is_out_of_reach(module: nn.Module, layer: str) -> bool:
    named, steps = _names_in_methods(module), layer.split(".")
    parents = (module.get_submodule(".".join(steps[:depth])) for depth in range(len(steps)))
    return bool(layer and not named & _WAYS_TO_ANY_LAYER) and any(
        step not in named and not _is_torchs(type(parent)) for step, parent in zip(steps, parents, strict=True)
    )


def _names_in_methods(module: nn.Module) -> set[str]:
    """Of the user's own classes in the model, apart from their constructors."""
    classes = {kind for each in module.modules() for kind in type(each).__mro__ if not _is_torchs(kind)}
    members = (member for kind in classes for name, member in vars(kind).items() if name != "__init__")
    functions = (inspect.unwrap(getattr(member, "fget", member)) for member in members)
    return {name for each in functions if inspect.isfunction(each) for name in _names_in(each.__code__)}


def _names_in(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names_in(each) for each in code.co_consts if isinstance(each, CodeType)))


def _is_torchs(kind: type) -> bool:
    return kind.__module__.partition(".")[0] in ("torch", "builtins")


@torch.no_grad()
def _with_one_input(module: nn.Module, task: Task, layers: set[str], batches: list[Batch]) -> frozenset[str]:
    seen: dict[str, list[Tensor]] = defaultdict(list)

    def note(name: str, _layer: nn.Module, inputs: tuple[Any, ...]) -> None:
        seen[name].extend(each.clone() for each in inputs[:1] if isinstance(each, Tensor))

    with ExitStack() as hooks:
        for name in layers:
            hooks.enter_context(module.get_submodule(name).register_forward_pre_hook(partial(note, name)))
        for batch in batches:
            task.losses(module, batch)
    return frozenset(
        name for name, inputs in seen.items() if len(inputs) == len(batches) and all(map(inputs[0].equal, inputs))
    )
