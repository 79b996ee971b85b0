"""The fast path: one forward and one backward pass, and no per-record gradient is stored.

The passes keep each layer's inputs and output gradients. Norms come from those, and after scaling by the
clip factors one matrix product per layer gives the clipped sum.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, reduce

import torch
from torch import Tensor, nn
from torch.nn import functional

from fedmeta.models.lstm import LstmLanguageModel
from fedmeta.models.task import Batch, Task
from fedmeta.training.flat import FlatModel, has_tied_weights
from fedmeta.training.gradients.padding import padded_to_blocks, padded_to_one_block, products_round_alike
from fedmeta.training.gradients.recurrence import LstmRecurrence
from fedmeta.training.gradients.terms import AffineTerm, KeptRows, LookupTerm, Term
from fedmeta.training.plugins.clipping import ClippingRule, layer_factors

# A layer's output, and how to make its term from that output's gradient, given the number of records.
Tape = list[tuple[Tensor, Callable[[Tensor, int], Term]]]


class FusedSum:
    def __init__(self, model: FlatModel, task: Task, rule: ClippingRule | None = None) -> None:
        self._module, self._task, self._rule = model.module, task, rule
        self._layers = {layer: name for name, layer in model.module.named_modules() if type(layer) in _TAPED_FORWARDS}
        self._padded = padded_to_one_block if _rounds_rows_alike(model.module) else padded_to_blocks

    def accumulate(self, batch: Batch, clip: float, kept: KeptRows | None = None) -> None:
        terms = self._terms(self._padded(batch))
        with torch.no_grad():
            for table, rows in (kept or {}).items():
                (lookup,) = terms[table.rpartition(".")[0]]
                assert isinstance(lookup, LookupTerm)
                lookup.keep_only(rows)
            squares = {name: reduce(torch.add, (term.squared_norm_bounds() for term in terms[name])) for name in terms}
            for name, factors in layer_factors(squares, clip, self._rule).items():
                for term in terms[name]:
                    term.add_scaled(factors)

    def _terms(self, batch: Batch) -> dict[str, list[Term]]:
        """By the name of their layer."""
        with self._taping() as tapes:
            loss = self._task.losses(self._module, batch).sum()
        outputs = [output for tape in tapes.values() for output, _ in tape]
        gradients = iter(torch.autograd.grad(loss, outputs, materialize_grads=True))
        return {name: [make(next(gradients), batch.size) for _, make in tape] for name, tape in tapes.items()}

    @contextmanager
    def _taping(self) -> Iterator[dict[str, Tape]]:
        tapes: dict[str, Tape] = {}

        def forward(layer: nn.Module, *arguments: Tensor) -> object:
            if self._layers[layer] in tapes:
                # The two calls' gradients add up, and norms taken apart would miss their cross term.
                raise RuntimeError(f"{layer} is called twice in one pass, which the fast path cannot clip")
            return _TAPED_FORWARDS[type(layer)](layer, tapes.setdefault(self._layers[layer], []), *arguments)

        for layer in self._layers:
            vars(layer)["forward"] = partial(forward, layer)
        try:
            yield tapes
        finally:
            for layer in self._layers:
                del vars(layer)["forward"]


def obstacle_to_fusing(module: nn.Module) -> str | None:
    """Why the fast path cannot serve this model, or None if it can."""
    if has_tied_weights(module):
        return "it has tied weights"
    for name, layer in module.named_modules():
        trainable = [parameter.requires_grad for parameter in layer.parameters(recurse=False)]
        if type(layer) not in _TAPED_FORWARDS:
            if any(trainable):
                return f"the layer {name!r} is a {type(layer).__name__}"
        elif not all(trainable):
            return f"the layer {name!r} has frozen parameters"
        elif isinstance(layer, nn.LSTM) and (
            layer.bidirectional or layer.proj_size or layer.dropout or not layer.batch_first
        ):
            return f"the LSTM {name!r} is bidirectional, projected, has dropout or is not batch-first"
    return None


def _rounds_rows_alike(module: nn.Module) -> bool:
    """Our own kernels treat every row alike. That leaves the products, and whatever a model does between layers."""
    mapping = (layer for layer in module.modules() if isinstance(layer, nn.Linear | nn.LSTM))
    weights = (weight for layer in mapping for weight in layer.parameters() if weight.dim() == 2)
    return type(module) is LstmLanguageModel and all(products_round_alike(*weight.shape) for weight in weights)


def _detached(parameter: Tensor | None) -> Tensor | None:
    return None if parameter is None else parameter.detach()


def _linear(layer: nn.Linear, tape: Tape, inputs: Tensor) -> Tensor:
    output = functional.linear(inputs, layer.weight.detach(), _detached(layer.bias)).requires_grad_()
    biases = [] if layer.bias is None else [layer.bias]
    tape.append((output, partial(AffineTerm, [(layer.weight, inputs)], biases)))
    return output


def _embedding(layer: nn.Embedding, tape: Tape, tokens: Tensor) -> Tensor:
    output = functional.embedding(tokens, layer.weight.detach()).requires_grad_()
    tape.append((output, partial(LookupTerm, layer, tokens)))
    return output


def _lstm(layer: nn.LSTM, tape: Tape, inputs: Tensor) -> tuple[Tensor, tuple[Tensor, Tensor]]:
    """Each layer is one affine map from [input, previous state] to its gates."""
    last_states, last_cells = [], []
    for depth in range(layer.num_layers):
        from_input, from_state = getattr(layer, f"weight_ih_l{depth}"), getattr(layer, f"weight_hh_l{depth}")
        biases = [getattr(layer, f"bias_{side}_l{depth}") for side in ("ih", "hh")] if layer.bias else []
        bias = biases[0].detach() + biases[1].detach() if biases else None
        gates = functional.linear(inputs, from_input.detach(), bias).requires_grad_()
        states, last_cell = LstmRecurrence.apply(gates, from_state.detach())  # type: ignore[no-untyped-call]
        previous = torch.zeros_like(states)
        previous.numpy()[:, 1:] = states.detach().numpy()[:, :-1]
        tape.append((gates, partial(AffineTerm, [(from_input, inputs), (from_state, previous)], biases)))
        last_states.append(states[:, -1])
        last_cells.append(last_cell)
        inputs = states
    return inputs, (torch.stack(last_states), torch.stack(last_cells))


_TAPED_FORWARDS: dict[type[nn.Module], Callable[..., object]] = {
    nn.Linear: _linear,
    nn.Embedding: _embedding,
    nn.LSTM: _lstm,
}
