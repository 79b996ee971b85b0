"""How a model uses its layers, as seen on made-up records."""

from collections import defaultdict
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from fedmeta.models.parts import trained_parameters
from fedmeta.tasks.task import Batch, Task, whole_batch
from fedmeta.training.flat import layer_of

# A layer may serve only some words, so it is called unused only after many windows.
_SEARCH_BATCHES, _WINDOWS_PER_BATCH = 64, 16


class Usage(NamedTuple):
    unused: frozenset[str] = frozenset()
    """The layers on whose parameters no loss depended. They get no gradient, since no trial could check one."""
    shared: frozenset[str] = frozenset()
    """The layers whose input was the same for every batch, as a table of positions has."""


ORDINARY = Usage()


def observe_usage(module: nn.Module, task: Task) -> Usage:
    random = torch.Generator().manual_seed(0)

    def made_up(records: int) -> Batch:
        return whole_batch(task.made_up_windows(records, random)[:, None])

    trained = trained_parameters(module)
    idle = dict(trained)
    for _ in range(_SEARCH_BATCHES):
        if idle and (loss := task.losses(module, made_up(_WINDOWS_PER_BATCH)).sum()).requires_grad:
            gradients = torch.autograd.grad(loss, list(idle.values()), allow_unused=True)
            idle = {name: idle[name] for name, gradient in zip(idle, gradients, strict=True) if gradient is None}
    used = {layer_of(name) for name in trained.keys() - idle.keys()}
    return Usage(frozenset(map(layer_of, idle)) - used, _with_one_input(module, task, used, [made_up(3), made_up(4)]))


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
