"""The clipped sum from Opacus's per-sample gradients. It serves layers that the fast path does not know."""

import hashlib
import warnings
from copy import deepcopy
from itertools import zip_longest

from opacus import GradSampleModule
from opacus.validators import ModuleValidator
from torch import Tensor, nn

from fedmeta.tasks.task import Batch, Task
from fedmeta.training.flat import FlatModel, layer_of
from fedmeta.training.gradients.padding import with_blanks
from fedmeta.training.gradients.per_sample import PerSampleSum
from fedmeta.training.gradients.usage import ORDINARY, Usage
from fedmeta.training.plugins.clipping import ClippingRule

_GRADIENT_VALUES_PER_PIECE = 100_000_000
_ROWS = 8


class OpacusSum(PerSampleSum):
    def __init__(self, model: FlatModel, task: Task, rule: ClippingRule | None = None, usage: Usage = ORDINARY) -> None:
        super().__init__(model, task, rule)
        twin = _with_hookable_layers(deepcopy(model.module)).to(model.weights.device)
        self._hooked = GradSampleModule(twin, loss_reduction="sum", strict=False)
        self._unused = usage.unused
        by_name = twin.state_dict(keep_vars=True)
        self._parameters = [by_name[name] for name in model.layout]
        for parameter in twin.parameters():
            parameter.requires_grad_(False)
        for parameter, original in zip(self._parameters, model.parameters, strict=True):
            parameter.requires_grad_().data = original.data

    def _pieces(self, batch: Batch) -> list[Batch]:
        """Of one shape, with each record in a row that its own content picks.

        BLAS rounds a gradient by its row. Where positions cancel, rounding is all that is left of it, and a record
        that pushed the others into new rows would change them all.
        """
        if _ROWS * batch.present.shape[1] * len(self._model.weights) > _GRADIENT_VALUES_PER_PIECE:
            return batch.split(1)
        queues: list[list[int]] = [[] for _ in range(_ROWS)]
        for record, windows in enumerate(batch.windows.numpy()):
            queues[hashlib.sha256(windows.tobytes()).digest()[0] % _ROWS].append(record)
        padded = with_blanks(batch, 1)
        return [Batch(*(part[list(rows)] for part in padded)) for rows in zip_longest(*queues, fillvalue=batch.size)]

    def _gradients(self, batch: Batch) -> list[Tensor]:
        self._hooked.zero_grad(set_to_none=True)
        # Opacus's hooks set off remarks about token ids in every step. The model's own have shown in its trial.
        with warnings.catch_warnings(action="ignore"):
            self._task.losses(self._hooked, batch).sum().backward()
        by_record = []
        for name, parameter in zip(self._model.layout, self._parameters, strict=True):
            by_row = parameter.grad_sample
            if by_row is None or layer_of(name) in self._unused:
                by_row = parameter.new_zeros(batch.size, parameter.numel())
            by_record.append(by_row.reshape(batch.size, -1, parameter.numel()).sum(1))
        return by_record


def _with_hookable_layers(module: nn.Module) -> nn.Module:
    """Swap in Opacus's LSTM and the like. `ModuleValidator.fix` does so too, but copies through pickle."""
    if type(module) in ModuleValidator.FIXERS:
        replacement: nn.Module = ModuleValidator.FIXERS[type(module)](module)
        return replacement
    for name, child in module.named_children():
        setattr(module, name, _with_hookable_layers(child))
    return module
