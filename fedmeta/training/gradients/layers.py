"""The fast path's layers. Each serves one batch, and keeps its inputs and its outputs' gradient.

A record's norm comes from those two, and after scaling by the clip factors one product gives the clipped sum, so no
record's gradient is ever stored. Activations are [records, positions, width].
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import reduce
from operator import add
from typing import NamedTuple

import numpy as np
from torch import Tensor

from fedmeta.kernels.portable import Array, Kernels
from fedmeta.privacy.selection import is_among
from fedmeta.training.flat import KeptRows, Layout, layer_of, unflatten
from fedmeta.training.plugins.clipping import ClippingRule, layer_factors


class Parameter(NamedTuple):
    value: Array
    total: Array
    """Where its clipped sum goes."""


Parameters = Mapping[str, Parameter]
"""Those of one torch layer, by their names in it."""


def parameters_by_layer(kernels: Kernels, weights: Tensor, gradient: Tensor, layout: Layout) -> dict[str, Parameters]:
    by_layer: dict[str, dict[str, Parameter]] = {}
    totals = unflatten(gradient, layout)
    for name, value in unflatten(weights, layout).items():
        layer, _, own_name = name.rpartition(".")
        by_layer.setdefault(layer, {})[own_name] = Parameter(kernels.array(value), kernels.array(totals[name]))
    return dict(by_layer)


class Layer(ABC):
    @abstractmethod
    def forward(self, inputs: Array) -> Array: ...

    @abstractmethod
    def backward(self, gradient: Array) -> None:
        """Take the gradient of the outputs."""

    @abstractmethod
    def input_gradient(self) -> Array: ...

    @abstractmethod
    def squared_norm_bounds(self) -> Array:
        """For each record, in float64, a bound on this layer's share that holds whatever the rounding."""

    @abstractmethod
    def add_scaled(self, factors: Array) -> None:
        """Add each record's share times its factor to the totals. Zero drops NaNs too."""


class Linear(Layer):
    def __init__(self, kernels: Kernels, parameters: Parameters) -> None:
        self._kernels, self._weight, self._bias = kernels, parameters["weight"], parameters.get("bias")

    def forward(self, inputs: Array) -> Array:
        self.inputs = inputs
        return self._kernels.affine(inputs, self._weight.value, self._bias and self._bias.value)

    def backward(self, gradient: Array) -> None:
        self._gradient = self._kernels.kept(gradient)

    def pass_as_output(self, inputs: Array, targets: Array) -> None:
        """Forward, and backward from the cross-entropy, so that the logits need not be kept."""
        self.inputs, bias = inputs, self._bias and self._bias.value
        self._gradient = self._kernels.loss_gradient(inputs, self._weight.value, bias, targets)

    def input_gradient(self) -> Array:
        return self._kernels.input_gradient(self._gradient, self._weight.value)

    def squared_norm_bounds(self) -> Array:
        return affine_bounds(self._kernels, self._gradient, [self.inputs], 1 if self._bias else 0)

    def add_scaled(self, factors: Array) -> None:
        bias_total = self._bias and self._bias.total
        self._kernels.add_weight_gradient(self._weight.total, bias_total, self._gradient, self.inputs, factors)


class Lstm(Layer):
    """One depth of an LSTM: an affine map from [input, previous state] to the gates. A record has whole windows."""

    def __init__(self, kernels: Kernels, parameters: Parameters, depth: int, window: int) -> None:
        self._kernels, self._window = kernels, window
        self._weights = parameters[f"weight_ih_l{depth}"], parameters[f"weight_hh_l{depth}"]
        self._biases = parameters.get(f"bias_ih_l{depth}"), parameters.get(f"bias_hh_l{depth}")

    def forward(self, inputs: Array) -> Array:
        (from_input, from_state), (first, second) = self._weights, self._biases
        gates = self._kernels.affine(inputs, from_input.value, first.value + second.value if first and second else None)
        self.run = self._kernels.recur(self._by_window(gates), from_state.value)
        self.inputs = [inputs, self.run.previous.reshape(*inputs.shape[:-1], -1)]
        return self.run.states.reshape(*inputs.shape[:-1], -1)

    def backward(self, gradient: Array) -> None:
        of_gates = self._kernels.recur_back(self.run, self._weights[1].value, self._by_window(gradient))
        self._gradient = self._kernels.kept(of_gates.reshape(*gradient.shape[:-1], -1))

    def input_gradient(self) -> Array:
        return self._kernels.input_gradient(self._gradient, self._weights[0].value)

    def squared_norm_bounds(self) -> Array:
        return affine_bounds(self._kernels, self._gradient, self.inputs, 2 if self._biases[0] else 0)

    def add_scaled(self, factors: Array) -> None:
        for weight, bias, inputs in zip(self._weights, self._biases, self.inputs, strict=True):
            self._kernels.add_weight_gradient(weight.total, bias and bias.total, self._gradient, inputs, factors)

    def _by_window(self, values: Array) -> Array:
        return values.reshape(*values.shape[:-3], -1, self._window, values.shape[-1])


class Embedding(Layer):
    """A record's gradient is one row for each distinct token, which is cheap to form."""

    def __init__(self, kernels: Kernels, parameters: Parameters, padding_row: int | None = None) -> None:
        self._kernels, self._table, self._padding_row = kernels, parameters["weight"], padding_row

    def forward(self, inputs: Array) -> Array:
        self._tokens = inputs
        return self._kernels.look_up(self._table.value, inputs)

    def backward(self, gradient: Array) -> None:
        self._rows = self._kernels.merge_repeats(self._tokens, gradient)
        if self._padding_row is not None:
            self._rows[self._tokens == self._padding_row] = 0

    def keep_only(self, rows: Tensor) -> None:
        dropped = ~is_among(self._kernels.to_host(self._tokens), rows.numpy())
        self._rows[self._kernels.from_host(dropped)] = 0
        # Adding zeros to their own rows would give each a page of memory.
        self._tokens = self._tokens * self._kernels.from_host(~dropped)

    def input_gradient(self) -> Array:
        raise TypeError("tokens have no gradient")

    def squared_norm_bounds(self) -> Array:
        return self._kernels.squared_norms(self._rows)

    def add_scaled(self, factors: Array) -> None:
        self._kernels.add_rows(self._table.total, self._tokens, self._rows, factors)


class Gain(Layer):
    """The weight and bias of a layer norm. A record's gradient is two vectors, which are cheap to form."""

    def __init__(self, kernels: Kernels, parameters: Parameters) -> None:
        self._kernels, self._parameters = kernels, parameters
        self._values = {name: kernels.tensor(each.value) for name, each in parameters.items()}

    def forward(self, inputs: Array) -> Array:
        self._inputs = self._kernels.tensor(inputs)
        return self._kernels.array(self._inputs * self._values["weight"] + self._values.get("bias", 0))

    def backward(self, gradient: Array) -> None:
        self._gradient = self._kernels.tensor(gradient)
        by_position = {"weight": self._gradient * self._inputs, "bias": self._gradient}
        self._formed = {name: self._kernels.array(by_position[name].sum(1, keepdim=True)) for name in self._values}

    def input_gradient(self) -> Array:
        return self._kernels.array(self._gradient * self._values["weight"])

    def squared_norm_bounds(self) -> Array:
        return sum(map(self._kernels.squared_norms, self._formed.values()))

    def add_scaled(self, factors: Array) -> None:
        only_row = self._kernels.from_host(np.zeros((len(factors), 1), np.int64))
        for name, formed in self._formed.items():
            self._kernels.add_rows(self._parameters[name].total[None], only_row, formed, factors)


def affine_bounds(kernels: Kernels, gradient: Array, inputs: Sequence[Array], biases: int) -> Array:
    """A record's gradient is the sum over its positions of `outer(gradient, input)`. A bias's input is always 1."""
    positions, fan_out = gradient.shape[-2:]
    fan_in = sum(each.shape[-1] for each in inputs) + biases
    are_few = positions * (fan_in + fan_out) <= 2 * fan_in * fan_out
    return (kernels.bounds_by_grams if are_few else kernels.bounds_by_forming)(gradient, inputs, biases)


def add_clipped(
    kernels: Kernels, layers: Mapping[str, Sequence[Layer]], clip: float, kept: KeptRows, rule: ClippingRule | None
) -> None:
    """After the backward pass, add each record's gradient within `clip`. The layers go by their torch layer's name."""
    for table, rows in kept.items():
        (embedding,) = layers[layer_of(table)]
        assert isinstance(embedding, Embedding)
        embedding.keep_only(rows)
    squares = {
        name: kernels.to_host(reduce(add, [layer.squared_norm_bounds() for layer in depths]))
        for name, depths in layers.items()
    }
    for name, factors in layer_factors(squares, clip, rule).items():
        for layer in layers[name]:
            layer.add_scaled(kernels.from_host(factors))
