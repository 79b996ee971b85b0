"""The fast path for the built-in LSTM, whose layers are called in turn. Autograd would cost a fifth of a small step."""

import numpy as np
from torch import nn

from fedmeta.kernels.portable import Kernels
from fedmeta.models.lstm import is_as_built
from fedmeta.tasks.next_word.task import NextWordTask
from fedmeta.tasks.task import Batch, Task
from fedmeta.training.flat import FlatModel, FlatStack, KeptRows
from fedmeta.training.gradients.layers import Embedding, Layer, Linear, Lstm, add_clipped, parameters_by_layer
from fedmeta.training.plugins.clipping import ClippingRule


def is_built_in_lstm(module: nn.Module, task: Task) -> bool:
    """This path computes the next-word loss itself, so it serves no other task."""
    return isinstance(task, NextWordTask) and is_as_built(module)


class DirectSum:
    def __init__(
        self, model: FlatModel | FlatStack, task: Task, kernels: Kernels, rule: ClippingRule | None = None
    ) -> None:
        assert isinstance(task, NextWordTask)
        self._task, self._kernels, self._rule = task, kernels, rule
        self._parameters = parameters_by_layer(kernels, model.weights, model.gradient, model.layout)
        self._depths = range(sum(name.startswith("weight_hh") for name in self._parameters["lstm"]))

    def accumulate(self, batch: Batch, clip: float, kept: KeptRows | None = None) -> None:
        embedding, *lstm, output = self._pass_both_ways(batch)
        layers = {"embedding": [embedding], "lstm": lstm, "output": [output]}
        add_clipped(self._kernels, layers, clip, kept or {}, self._rule)

    def accumulate_whole(self, batch: Batch) -> None:
        """The plain sum of the records' gradients."""
        ones = self._kernels.from_host(np.ones(batch.present.shape[:-1], np.float32))
        for layer in self._pass_both_ways(batch):
            layer.add_scaled(ones)

    def _pass_both_ways(self, batch: Batch) -> list[Layer]:
        kernels, parameters = self._kernels, self._parameters
        layers = [
            Embedding(kernels, parameters["embedding"]),
            *(Lstm(kernels, parameters["lstm"], depth, batch.windows.shape[-1] - 1) for depth in self._depths),
            Linear(kernels, parameters["output"]),
        ]
        values, targets = map(kernels.from_host, self._task.tokens_and_targets(batch))
        for layer in layers:
            values = layer.forward(values)
        kernels.cross_entropy(values, targets, gradient=values)
        for layer in layers[:0:-1]:
            layer.backward(values)
            values = layer.input_gradient()
        layers[0].backward(values)
        return layers
