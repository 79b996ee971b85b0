"""Clipped sums that form each record's whole gradient."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from fedmeta.kernels.compiling import Doubles
from fedmeta.tasks.task import Batch, Task
from fedmeta.training.flat import FlatModel, KeptRows, layer_of, unflatten
from fedmeta.training.plugins.clipping import ClippingRule, layer_factors


class PerSampleSum(ABC):
    def __init__(self, model: FlatModel, task: Task, rule: ClippingRule | None = None) -> None:
        self._model, self._task, self._rule = model, task, rule

    @abstractmethod
    def _pieces(self, batch: Batch) -> list[Batch]: ...

    @abstractmethod
    def _gradients(self, batch: Batch) -> list[Tensor]:
        """For each parameter, [records, values]."""

    def accumulate(self, batch: Batch, clip: float, kept: KeptRows | None = None) -> None:
        totals = unflatten(self._model.gradient, self._model.layout)
        for piece in self._pieces(batch):
            gradients = dict(zip(totals, self._gradients(piece), strict=True))
            for table, rows in (kept or {}).items():
                dropped = torch.ones(len(totals[table]), dtype=torch.bool).index_fill_(0, rows, False)
                gradients[table].view(piece.size, *totals[table].shape)[:, dropped] = 0
            squares: dict[str, Doubles] = {}
            for name, gradient in gradients.items():
                square = torch.linalg.vector_norm(gradient, dim=1, dtype=torch.float64).square().cpu().numpy()
                squares[layer_of(name)] = squares.get(layer_of(name), 0) + square
            by_layer = layer_factors(squares, clip, self._rule)
            for name, gradient in gradients.items():
                factors = torch.from_numpy(by_layer[layer_of(name)]).to(gradient.device)
                gradient[factors == 0] = 0
                totals[name].view(-1).addmv_(gradient.T, factors)


class LoopSum(PerSampleSum):
    """One record at a time. It is slow, and needs no trial to show that records stay apart."""

    def _pieces(self, batch: Batch) -> list[Batch]:
        return batch.split(1)

    def _gradients(self, batch: Batch) -> list[Tensor]:
        weights = self._model.weights.clone()
        try:
            loss = self._task.losses(self._model.module, batch).sum()
            gradients = torch.autograd.grad(loss, self._model.parameters, materialize_grads=True)
        finally:
            self._model.weights.copy_(weights)  # What a forward pass wrote there would leave without noise.
        return [gradient.to_dense().reshape(1, -1).clone() for gradient in gradients]
