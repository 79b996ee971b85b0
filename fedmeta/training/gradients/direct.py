"""The fast path for the built-in LSTM, whose layers are called in turn. Autograd would cost a fifth of a small step."""

import numpy as np
from torch import nn

from fedmeta.kernels.compiled import Halved
from fedmeta.kernels.portable import Array, Kernels
from fedmeta.models.lstm import is_as_built
from fedmeta.tasks.next_word.task import NextWordTask
from fedmeta.tasks.task import Batch, Task
from fedmeta.training.flat import FlatModel, FlatStack, KeptRows
from fedmeta.training.gradients.layers import Embedding, Layer, Linear, Lstm, add_clipped, parameters_by_layer
from fedmeta.training.gradients.lstm_step import add_clipped_records, spans_of
from fedmeta.training.plugins.clipping import ClippingRule
from fedmeta.training.whitening import InputMap, Whitening

# A smaller model gains little from bfloat16, and a longer record would need large Gram matrices.
_LEAST_WEIGHTS_TO_ROUND, _MOST_POSITIONS_TO_ROUND = 50_000, 128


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
        self._flat = kernels.array(model.gradient), kernels.array(model.weights)
        self._spans = spans_of(model.layout, self._depths)
        may_round = task.model.precision != "float32" and model.weights.shape[-1] >= _LEAST_WEIGHTS_TO_ROUND
        self._rounding = kernels.in_bfloat16() if may_round else kernels
        self._maps: dict[str, InputMap] = {}
        self._word_scales: Array = None

    def whiten(self, whitening: Whitening | None) -> None:
        """Sum all later gradients in these coordinates, or without any in the weights' own."""
        self._maps = whitening.maps(self._kernels) if whitening else {}
        self._word_scales = self._kernels.array(whitening.word_scales) if whitening else None

    def inputs_on(self, batch: Batch) -> dict[str, Array]:
        """What each weight matrix meets at the positions that have a target, by its name."""
        tokens, targets = self._task.tokens_and_targets(batch)
        embedding, lstm, _ = self._layers(batch, self._kernels)
        values, inputs = embedding.forward(tokens), dict[str, Array]()
        for depth, layer in enumerate(lstm):
            values = layer.forward(values)
            inputs |= zip(_matrices_at(depth), layer.inputs, strict=True)
        return {name: each[targets >= 0] for name, each in (inputs | {"output.weight": values}).items()}

    def accumulate(self, batch: Batch, clip: float, kept: KeptRows | None = None) -> None:
        slots, width = batch.windows.shape[-2:]
        kernels = self._rounding if slots * (width - 1) <= _MOST_POSITIONS_TO_ROUND else self._kernels
        if isinstance(kernels, Halved) and self._spans is not None and not (kept or self._rule or self._maps):
            add_clipped_records(*self._flat, self._spans, *self._task.tokens_and_targets(batch), width - 1, float(clip))
            return
        embedding, *lstm, output = self._pass_both_ways(batch, kernels)
        layers = {"embedding": [embedding], "lstm": lstm, "output": [output]}
        add_clipped(self._kernels, layers, clip, kept or {}, self._rule)

    def accumulate_whole(self, batch: Batch) -> None:
        """The plain sum of the records' gradients."""
        ones = self._kernels.from_host(np.ones(batch.present.shape[:-1], np.float32))
        for layer in self._pass_both_ways(batch, self._kernels):
            layer.add_scaled(ones)

    def _pass_both_ways(self, batch: Batch, kernels: Kernels) -> list[Layer]:
        embedding, lstm, output = self._layers(batch, kernels)
        tokens, targets = map(kernels.from_host, self._task.tokens_and_targets(batch))
        values = embedding.forward(tokens)
        for layer in lstm:
            values = layer.forward(values)
        output.pass_as_output(values, targets)
        values = output.input_gradient()
        for layer in reversed(lstm):
            layer.backward(values)
            values = layer.input_gradient()
        if self._maps:
            with np.errstate(all="ignore"):  # A warning would tell that a record has a word of the server's choice.
                values *= kernels.look_up(self._word_scales, tokens)
            output.inputs = self._whitened("output.weight", output.inputs)
            for depth, each in enumerate(lstm):
                each.inputs = list(map(self._whitened, _matrices_at(depth), each.inputs))
        embedding.backward(values)
        return [embedding, *lstm, output]

    def _layers(self, batch: Batch, kernels: Kernels) -> tuple[Embedding, list[Lstm], Linear]:
        parameters, window = self._parameters, batch.windows.shape[-1] - 1
        lstm = [Lstm(kernels, parameters["lstm"], depth, window) for depth in self._depths]
        return Embedding(kernels, parameters["embedding"]), lstm, Linear(kernels, parameters["output"])

    def _whitened(self, matrix: str, inputs: Array) -> Array:
        return self._kernels.affine(inputs, *self._maps[matrix])


def _matrices_at(depth: int) -> tuple[str, str]:
    return f"lstm.weight_ih_l{depth}", f"lstm.weight_hh_l{depth}"
