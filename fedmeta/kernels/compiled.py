"""The kernels for the CPU. They check no index, so the shapes that could overrun an array are checked here."""

from collections.abc import Sequence
from types import ModuleType

import numpy as np
import torch
from torch import Tensor

from fedmeta.kernels import norms, products, recurrence, rows, softmax
from fedmeta.kernels.halves import products as half_products
from fedmeta.kernels.halves import recurrence as half_recurrence
from fedmeta.kernels.halves import sums as half_sums
from fedmeta.kernels.halves.norms import bounds_in_pairs
from fedmeta.kernels.halves.packing import IS_QUICK, in_pairs
from fedmeta.kernels.portable import Array, Kernels, Recurrence


class Compiled(Kernels):
    stacks = False
    rounds_rows_alike = True
    _products: ModuleType = products
    _recurrence: ModuleType = recurrence
    _sums: ModuleType = products

    look_up = staticmethod(rows.look_up)
    merge_repeats = staticmethod(rows.merge_repeats)
    squared_norms = staticmethod(rows.squared_norms)
    take_rows = staticmethod(rows.take_rows)
    add_rows = staticmethod(rows.add_rows)
    from_host = to_host = staticmethod(np.asarray)
    tensor = staticmethod(torch.from_numpy)

    def __init__(self) -> None:
        self.device = torch.device("cpu")

    def in_bfloat16(self) -> Kernels:
        return Halved() if IS_QUICK else self

    def array(self, tensor: Tensor) -> Array:
        return tensor.detach().contiguous().numpy()

    def affine(self, inputs: Array, weight: Array, bias: Array | None) -> Array:
        return self._products.affine(*_affine_map(inputs, weight, bias))

    def input_gradient(self, gradient: Array, weight: Array, /) -> Array:
        return self._products.input_gradient(gradient, weight)

    def add_weight_gradient(
        self, total: Array, bias_total: Array | None, gradient: Array, inputs: Array, factors: Array
    ) -> None:
        bias_total = np.zeros(len(total), np.float32) if bias_total is None else bias_total
        self._sums.add_weight_gradient(total, bias_total, gradient, inputs, factors)

    def bounds_by_grams(self, gradient: Array, inputs: Sequence[Array], biases: int) -> Array:
        return norms.bounds_by_grams(gradient, tuple(inputs), biases)

    def bounds_by_forming(self, gradient: Array, inputs: Sequence[Array], biases: int) -> Array:
        return norms.bounds_by_forming(gradient, np.concatenate(inputs, axis=-1), biases)

    def recur(self, gates: Array, weight: Array) -> Recurrence:
        states, previous, cells = self._recurrence.recur(gates, weight)
        return Recurrence(states, previous, cells, gates)

    def recur_back(self, run: Recurrence, weight: Array, of_states: Array) -> Array:
        self._recurrence.recur_back(run.gates, run.cells, weight, of_states)
        return run.gates

    def cross_entropy(self, logits: Array, targets: Array, gradient: Array) -> Array:
        if logits.shape[:2] != targets.shape or logits.dtype != np.float32:
            raise ValueError(f"{logits.dtype} logits of shape {logits.shape} do not fit targets of {targets.shape}")
        return softmax.cross_entropy(logits, targets, gradient)


class Halved(Compiled):
    """Products in bfloat16. A bound and a sum read the same rounded values, so the clip holds as it does in float32."""

    _products, _recurrence, _sums = half_products, half_recurrence, half_sums
    kept = staticmethod(in_pairs)

    def bounds_by_grams(self, gradient: Array, inputs: Sequence[Array], biases: int) -> Array:
        return bounds_in_pairs(gradient, tuple(inputs), biases)

    bounds_by_forming = bounds_by_grams

    def loss_gradient(self, inputs: Array, weight: Array, bias: Array | None, targets: Array) -> Array:
        if inputs.shape[:2] != targets.shape:
            raise ValueError(f"inputs of shape {inputs.shape} do not fit targets of {targets.shape}")
        return half_products.loss_gradient(*_affine_map(inputs, weight, bias), targets)


def _affine_map(inputs: Array, weight: Array, bias: Array | None) -> tuple[Array, Array, Array]:
    if inputs.shape[-1] != weight.shape[1] or inputs.dtype != np.float32:
        raise ValueError(f"{inputs.dtype} inputs of width {inputs.shape[-1]} do not fit a weight of {weight.shape}")
    return inputs, weight, np.zeros(len(weight), np.float32) if bias is None else bias
