"""The fast path for a pretrained model: one pass over the records' tokens, with no padding between them.

Each record's gradient is then formed from its own tokens. The clip is taken of those very numbers, in float64, so the
bound holds whatever the precision of the base.
"""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from fedmeta.data.records import offsets_of
from fedmeta.kernels.threads import one_thread
from fedmeta.models.pretrained.passes import Use
from fedmeta.models.pretrained.tuning import Tuning
from fedmeta.tasks.task import Batch, Task, seeded_model, whole_batch
from fedmeta.tasks.tuning import TuningTask, tokens_by_slot
from fedmeta.training.flat import FlatModel
from fedmeta.training.gradients.per_sample import PerSampleSum
from fedmeta.training.plugins.clipping import ClippingRule

_GRADIENT_VALUES_PER_PIECE = 30_000_000
_TRIAL_LENGTHS = (5, 1, 9, 3)


class PackedSum(PerSampleSum):
    _task: TuningTask

    def __init__(self, model: FlatModel, task: Task, rule: ClippingRule | None = None) -> None:
        super().__init__(model, task, rule)
        assert isinstance(model.module, Tuning)
        self._module = model.module

    def accumulate_whole(self, batch: Batch) -> None:
        """The plain sum of the records' gradients."""
        for piece in self._pieces(batch):
            self._task.losses(self._module, piece).sum().backward()

    def _pieces(self, batch: Batch) -> list[Batch]:
        # A site relies on no trial, and none covers a GPU's products.
        if not (self._module.skips_padding and self._model.weights.is_cpu):
            return batch.split(1)
        most = max(1, _GRADIENT_VALUES_PER_PIECE // len(self._model.weights))
        return [piece for part in self._task.in_passes(batch) for piece in part.split(most)]

    def _gradients(self, batch: Batch) -> list[Tensor]:
        uses: list[Use] = []
        formed = {each: each.new_zeros(batch.size, *each.shape) for each in self._model.parameters}
        if tokens_by_slot(batch).any() or not self._module.skips_padding:
            losses, tokens = self._task.losses_and_tokens(self._module, batch, uses)
            gradients = torch.autograd.grad(losses.sum(), [use.outputs for use in uses])
            spans = [slice(*ends) for ends in pairwise(offsets_of(tokens).tolist())]
            for use, gradient in zip(uses, gradients, strict=True):
                for record in np.flatnonzero(tokens).tolist():
                    use.add_gradient(formed[use.parameter][record], use.inputs[spans[record]], gradient[spans[record]])
        return [each.flatten(1) for each in formed.values()]


def obstacle_to_packing(task: Task) -> str | None:
    """Whether a record's gradient has the same bits alone and among others, with this machine's libraries."""
    model, random = FlatModel(seeded_model(task, seed=0)), torch.Generator().manual_seed(0)
    model.weights.normal_(0, 0.1, generator=random)
    windows = task.made_up_windows(len(_TRIAL_LENGTHS), random)
    for window, length in zip(windows, _TRIAL_LENGTHS, strict=True):
        window[length + 1 :] = -1
    batch, packed = whole_batch(windows[:, None]), PackedSum(model, task)
    with one_thread():
        together = packed._gradients(batch)
        for record, alone in enumerate(map(packed._gradients, batch.split(1))):
            if not all(one[0].equal(among[record]) for one, among in zip(alone, together, strict=True)):
                return "in a trial, a record's gradient depended on the rest of its batch"
    return None
