"""The fast path for any model whose parameters are all in known layers. Autograd does what lies between them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from fedmeta.kernels.portable import Array, Kernels
from fedmeta.models.parts import has_tied_weights
from fedmeta.tasks.task import Batch, Task
from fedmeta.training.flat import FlatModel, KeptRows
from fedmeta.training.gradients.layers import (
    Embedding,
    Gain,
    Layer,
    Linear,
    Lstm,
    Parameters,
    add_clipped,
    parameters_by_layer,
)
from fedmeta.training.gradients.padding import padded_to_blocks
from fedmeta.training.gradients.shared import Shared, copies_of
from fedmeta.training.gradients.usage import ORDINARY, Usage
from fedmeta.training.plugins.clipping import ClippingRule


class TapedSum:
    def __init__(
        self, model: FlatModel, task: Task, kernels: Kernels, rule: ClippingRule | None = None, usage: Usage = ORDINARY
    ) -> None:
        self._usage = usage
        self._module, self._task, self._kernels, self._rule = model.module, task, kernels, rule
        self._parameters = parameters_by_layer(kernels, model.weights, model.gradient, model.layout)

    def accumulate(self, batch: Batch, clip: float, kept: KeptRows | None = None) -> None:
        batch = padded_to_blocks(batch)
        tape = _Tape(self._kernels, batch.size)
        with self._taping(tape, batch.present.numel()):
            loss = self._task.losses(self._module, batch).sum()
        torch.autograd.grad(loss, tape.anchor)
        # A clipping rule may share the clip out among the layers, so it sees them all, as in the loop.
        idle: list[Layer] = [_Idle(self._kernels, batch.size)]
        add_clipped(
            self._kernels,
            {name: tape.reached.get(name, idle) for name in self._parameters},
            clip,
            kept or {},
            self._rule,
        )

    @contextmanager
    def _taping(self, tape: "_Tape", rows: int) -> Iterator[None]:
        called = set()

        def forward(name: str, layer: nn.Module, inputs: Tensor) -> object:
            if name in called:
                # The two calls' gradients add up, and norms taken apart would miss their cross term.
                raise RuntimeError(f"the layer {name!r} is called twice in one pass")
            called.add(name)
            stand_in = partial(
                _STAND_INS[type(layer)], layer, self._kernels, self._parameters[name], partial(tape.run, name)
            )
            if name in self._usage.shared:
                return Shared.of(cast(Tensor, stand_in(copies_of(inputs, rows))))
            if isinstance(inputs, Shared):
                raise RuntimeError(f"the input of the layer {name!r} is the same for all records")
            return stand_in(inputs)

        layers = {name: self._module.get_submodule(name) for name in self._parameters if name not in self._usage.unused}
        for name, layer in layers.items():
            vars(layer)["forward"] = partial(forward, name, layer)
        try:
            yield
        finally:
            for layer in layers.values():
                del vars(layer)["forward"]


def obstacle_to_taping(module: nn.Module, usage: Usage = ORDINARY) -> str | None:
    """What in a model's layers keeps it off the fast path, if anything."""
    if has_tied_weights(module):
        return "it has tied weights"
    for name, layer in module.named_modules():
        trainable = [parameter.requires_grad for parameter in layer.parameters(recurse=False)]
        if not any(trainable) or name in usage.unused:
            continue
        if type(layer) not in _STAND_INS:
            return f"the layer {name!r} is a {type(layer).__name__}" if name else "it has parameters outside its layers"
        if not all(trainable):
            return f"the layer {name!r} is partly frozen"
        if isinstance(layer, nn.LSTM) and (layer.bidirectional or layer.proj_size or not layer.batch_first):
            return f"the LSTM {name!r} is bidirectional, projected or not batch-first"
        if isinstance(layer, nn.LayerNorm) and len(layer.normalized_shape) > 1:
            return f"the layer {name!r} normalises over several axes"
    return None


class _Idle(Layer):
    """One that the loss does not depend on."""

    def __init__(self, kernels: Kernels, records: int) -> None:
        self._zeros = kernels.from_host(np.zeros(records))

    def forward(self, inputs: Array) -> Array:
        raise TypeError("an idle layer does not run")

    def backward(self, gradient: Array) -> None:
        raise TypeError("an idle layer does not run")

    def input_gradient(self) -> Array:
        raise TypeError("an idle layer does not run")

    def squared_norm_bounds(self) -> Array:
        return self._zeros

    def add_scaled(self, factors: Array) -> None:
        pass


class _Tape:
    """One pass. Every layer's output depends on the anchor, so the anchor's gradient runs all of them backward."""

    def __init__(self, kernels: Kernels, records: int) -> None:
        self.kernels, self.records = kernels, records
        self.anchor = torch.zeros((), requires_grad=True)
        self.reached: dict[str, list[Layer]] = {}

    def run(self, name: str, layer: Layer, inputs: Tensor) -> Tensor:
        if len(inputs) % self.records:
            raise RuntimeError(f"the input of the layer {name!r} does not have the records along its first axis")
        outputs: Tensor = _OnTape.apply(self.anchor, inputs, self, name, layer)  # type: ignore[no-untyped-call]
        return outputs


class _OnTape(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, _anchor: Tensor, inputs: Tensor, tape: _Tape, name: str, layer: Layer) -> Tensor:
        ctx.tape, ctx.name, ctx.layer, ctx.shape = tape, name, layer, inputs.shape
        places = inputs.shape if isinstance(layer, Embedding) else inputs.shape[:-1]
        by_record = tape.kernels.array(inputs.reshape(tape.records, -1, *inputs.shape[len(places) :]))
        return tape.kernels.tensor(layer.forward(by_record).reshape(*places, -1)).detach()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None, None, None, None]:
        tape, layer, kernels = ctx.tape, ctx.layer, ctx.tape.kernels
        layer.backward(kernels.array(gradient.reshape(tape.records, -1, gradient.shape[-1])))
        tape.reached.setdefault(ctx.name, []).append(layer)
        of_inputs = kernels.tensor(layer.input_gradient()).reshape(ctx.shape) if ctx.needs_input_grad[1] else None
        return torch.zeros(()), of_inputs, None, None, None


Run = Callable[[Layer, Tensor], Tensor]


def _linear(_: nn.Linear, kernels: Kernels, parameters: Parameters, run: Run, inputs: Tensor) -> Tensor:
    return run(Linear(kernels, parameters), inputs)


def _embedding(layer: nn.Embedding, kernels: Kernels, parameters: Parameters, run: Run, tokens: Tensor) -> Tensor:
    return run(Embedding(kernels, parameters, layer.padding_idx), tokens.long())


def _layer_norm(layer: nn.LayerNorm, kernels: Kernels, parameters: Parameters, run: Run, inputs: Tensor) -> Tensor:
    return run(Gain(kernels, parameters), functional.layer_norm(inputs, layer.normalized_shape, eps=layer.eps))


def _lstm(
    layer: nn.LSTM, kernels: Kernels, parameters: Parameters, run: Run, inputs: Tensor
) -> tuple[Tensor, tuple[Tensor, Tensor]]:
    """The last cells have no gradient. A model that needs one fails its trial, and goes through Opacus."""
    last_states, last_cells = [], []
    for depth in range(layer.num_layers):
        lstm = Lstm(kernels, parameters, depth, window=inputs.shape[1])
        inputs = run(lstm, inputs)
        last_states.append(inputs[:, -1])
        last_cells.append(kernels.tensor(lstm.run.cells)[:, -1])
    return inputs, (torch.stack(last_states), torch.stack(last_cells))


_STAND_INS: dict[type[nn.Module], Callable[..., object]] = {
    nn.Linear: _linear,
    nn.Embedding: _embedding,
    nn.LayerNorm: _layer_norm,
    nn.LSTM: _lstm,
}
