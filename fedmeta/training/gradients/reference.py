"""The clipped sum from Opacus's per-sample gradients. It serves any model, and checks the fast path."""

import warnings
from copy import deepcopy

import torch
from opacus import GradSampleModule
from opacus.validators import ModuleValidator
from torch import nn

from fedmeta.models.task import Batch, Task
from fedmeta.training.flat import FlatModel, unflatten
from fedmeta.training.gradients.padding import padded_to_blocks, records_per_block
from fedmeta.training.gradients.terms import KeptRows
from fedmeta.training.plugins.clipping import ClippingRule, layer_factors

_GRADIENT_VALUES_PER_PIECE = 100_000_000


class OpacusSum:
    def __init__(self, model: FlatModel, task: Task, rule: ClippingRule | None = None) -> None:
        self._model, self._task, self._rule = model, task, rule
        twin = _with_hookable_layers(deepcopy(model.module))
        self._hooked = GradSampleModule(twin, loss_reduction="sum", strict=False)
        by_name = twin.state_dict(keep_vars=True)
        self._parameters = [by_name[name] for name in model.layout]
        for parameter in twin.parameters():
            parameter.requires_grad_(False)
        for parameter, original in zip(self._parameters, model.parameters, strict=True):
            parameter.requires_grad_().data = original.data

    def accumulate(self, batch: Batch, clip: float, kept: KeptRows | None = None) -> None:
        totals = unflatten(self._model.gradient, self._model.layout)
        for piece in self._pieces(batch):
            gradients = self._per_record_gradients(piece)
            for table, rows in (kept or {}).items():
                dropped = torch.ones(len(totals[table]), dtype=torch.bool).index_fill_(0, rows, False)
                gradients[table].view(piece.size, *totals[table].shape)[:, dropped] = 0
            squares: dict[str, torch.Tensor] = {}
            for name, gradient in gradients.items():
                square = torch.linalg.vector_norm(gradient, dim=1, dtype=torch.float64).square()
                squares[_layer_of(name)] = squares.get(_layer_of(name), 0) + square
            by_layer = layer_factors(squares, clip, self._rule)
            for name, gradient in gradients.items():
                factors = by_layer[_layer_of(name)]
                gradient[factors == 0] = 0
                totals[name].view(-1).addmv_(gradient.T, factors)

    def _pieces(self, batch: Batch) -> list[Batch]:
        """Whole blocks or, where a block's gradients do not fit, single records."""
        slots = batch.present.shape[1]
        block = records_per_block(slots)
        blocks = _GRADIENT_VALUES_PER_PIECE // (block * slots * len(self._model.weights))
        return padded_to_blocks(batch).split(blocks * block) if blocks else batch.split(1)

    def _per_record_gradients(self, batch: Batch) -> dict[str, torch.Tensor]:
        self._hooked.zero_grad(set_to_none=True)
        with warnings.catch_warnings():
            # torch remarks that token ids have no gradient.
            warnings.filterwarnings("ignore", "Full backward hook is firing")
            self._task.losses(self._hooked, batch).sum().backward()
        by_record = []
        for parameter in self._parameters:
            by_row = parameter.grad_sample
            if by_row is None:
                by_row = parameter.new_zeros(batch.size, parameter.numel())
            by_record.append(by_row.reshape(batch.size, -1, parameter.numel()).sum(1))
        return dict(zip(self._model.layout, by_record, strict=True))


def _layer_of(parameter: str) -> str:
    return parameter.rpartition(".")[0]


def _with_hookable_layers(module: nn.Module) -> nn.Module:
    """Swap in Opacus's LSTM and the like. `ModuleValidator.fix` does so too, but copies through pickle."""
    if type(module) in ModuleValidator.FIXERS:
        replacement: nn.Module = ModuleValidator.FIXERS[type(module)](module)
        return replacement
    for name, child in module.named_children():
        setattr(module, name, _with_hookable_layers(child))
    return module
