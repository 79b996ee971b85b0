"""One pass through a shared base: the texts lie end to end, and each trained parameter adds to a layer's output."""

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from fedmeta.kernels.devices import kernels_for
from fedmeta.models.pretrained.products import Float32Matrix, multiply


class Use(NamedTuple):
    """Of a trained parameter. Every tensor here has the pass's tokens along its first axis."""

    parameter: nn.Parameter
    inputs: Tensor
    outputs: Tensor
    add_gradient: Callable[[Tensor, Tensor, Tensor], object]
    """Takes a total, and some tokens' inputs and outputs' gradient."""


@dataclass(frozen=True)
class Pass:
    lengths: list[int]
    """Of the texts. The tokens after the last one are filling."""
    changes: Mapping[str, nn.Module]
    """By the base's layer."""
    uses: list[Use] | None = None
    """If given, the parameters get no gradient, and this gathers what each record's can be formed from."""

    def product(self, parameter: nn.Parameter, inputs: Tensor) -> Tensor:
        outputs = multiply(inputs, Float32Matrix(parameter), self._operand(parameter))
        return self._noted(Use(parameter, inputs.detach(), outputs, _add_outer_products))

    def scaling(self, parameter: nn.Parameter, inputs: Tensor) -> Tensor:
        return self._noted(Use(parameter, inputs.detach(), self._operand(parameter) * inputs, _add_scaled_rows))

    def lookup(self, parameter: nn.Parameter, rows: Tensor) -> Tensor:
        return self._noted(Use(parameter, rows, functional.embedding(rows, self._operand(parameter)), _add_to_rows))

    def _operand(self, parameter: nn.Parameter) -> Tensor:
        return parameter if self.uses is None else parameter.detach()

    def _noted(self, use: Use) -> Tensor:
        if self.uses is not None:
            self.uses.append(use)
            use.outputs.requires_grad_()
        return use.outputs


CURRENT: ContextVar[Pass] = ContextVar("pass")


def open_to_changes(model: nn.Module) -> None:
    for name, layer in model.named_modules():
        if not list(layer.children()):
            layer.register_forward_hook(partial(_changed, name))


def attend_within_texts(
    layer: nn.Module, queries: Tensor, keys: Tensor, values: Tensor, _mask: None, *, scaling: float, **_: Any
) -> tuple[Tensor, None]:
    """transformers' attention interface. Each text has its own copies, since BLAS rounds a row by its address."""
    lengths = CURRENT.get().lengths
    filling = queries.shape[2] - sum(lengths)
    *texts, (rest, _keys, _values) = zip(
        *(each.split([*lengths, filling], 2) for each in (queries, keys, values)), strict=True
    )
    attend = partial(
        functional.scaled_dot_product_attention, is_causal=bool(layer.is_causal), scale=scaling, enable_gqa=True
    )
    attended = [attend(*(each.clone(memory_format=torch.contiguous_format) for each in text)) for text in texts]
    return torch.cat([each.transpose(1, 2) for each in (*attended, torch.zeros_like(rest))], 1), None


def _changed(name: str, layer: nn.Module, inputs: tuple[Tensor, ...], outputs: Tensor) -> Tensor:
    current = CURRENT.get()
    if (change := current.changes.get(name)) is None:
        return outputs
    added: Tensor = change(current, layer, inputs[0].squeeze(0))
    return outputs + added


def _add_outer_products(total: Tensor, inputs: Tensor, gradient: Tensor) -> None:
    kernels = kernels_for(total.device)
    whole, *operands = map(kernels.array, (total.new_ones(1), gradient[None], inputs[None]))
    kernels.add_weight_gradient(kernels.array(total), None, operands[0], operands[1], whole)


def _add_scaled_rows(total: Tensor, inputs: Tensor, gradient: Tensor) -> None:
    total += (gradient * inputs).flatten(0, -2).sum(0)


def _add_to_rows(total: Tensor, rows: Tensor, gradient: Tensor) -> None:
    total.index_put_((rows,), gradient, accumulate=True)
