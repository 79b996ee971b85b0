"""Trains several clients in step, so that one batched call sums the gradients of all. A GPU idles on one client."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import zip_longest

import torch
from torch import Tensor

from fedmeta.kernels.portable import Kernels
from fedmeta.tasks.task import Batch, Task, seeded_model
from fedmeta.training.batches import fixed_piece
from fedmeta.training.flat import FlatModel, FlatStack
from fedmeta.training.gradients.direct import DirectSum
from fedmeta.training.gradients.padding import with_blanks
from fedmeta.training.participation import Change, ClientInputs, Participation, protected_as_a_whole
from fedmeta.training.plugins.finding import Plugin
from fedmeta.training.settings import TrainingSettings
from fedmeta.training.whitening import Whitening

# A gigabyte for a stack's weights and largest activation. Its gradients and temporaries take a few times that.
_VALUES_PER_STACK = 250_000_000


class Stack:
    """Each client still has its own weights, sample, noise and optimizer."""

    def __init__(self, task: Task, settings: TrainingSettings, optimizer: Plugin, kernels: Kernels) -> None:
        self._task, self._settings, self._optimizer, self._kernels = task, settings, optimizer, kernels
        self._piece = fixed_piece(task, settings)
        self._models: list[FlatModel] = []
        self._stack_of_first = lru_cache(maxsize=1)(self._stack_first)

    def update(self, start: Tensor, cohort: Sequence[ClientInputs], whitening: Whitening | None) -> list[Change]:
        activations = self._piece * self._settings.windows * self._task.values_per_window()
        most = max(1, _VALUES_PER_STACK // (len(start) + activations))
        stacks = (cohort[first : first + most] for first in range(0, len(cohort), most))
        return [change for stack in stacks for change in self._train(start, stack, whitening)]

    def _stack_first(self, count: int) -> FlatStack:
        while len(self._models) < count:
            self._models.append(FlatModel(seeded_model(self._task, seed=0).to(self._kernels.device)))
        return FlatStack(self._models[:count])

    def _train(self, start: Tensor, cohort: Sequence[ClientInputs], whitening: Whitening | None) -> list[Change]:
        ((steps, clip),) = {(inputs.calibration.steps, inputs.calibration.batches.term_clip) for inputs in cohort}
        stack = self._stack_of_first(len(cohort))
        clipped_sum = DirectSum(stack, self._task, self._kernels)
        clipped_sum.whiten(whitening)
        clients = [
            Participation(model, self._task, self._settings, self._optimizer, start, inputs)
            for model, inputs in zip(self._models, cohort, strict=False)
        ]
        for _ in range(steps):
            drawn = [client.draw()[0] for client in clients]
            nothing = Batch(*(part[:0] for part in drawn[0]))
            for groups in zip_longest(*map(Participation.groups, clients, drawn), fillvalue=nothing):
                for piece in self._pieces(groups):
                    if clip is None:
                        clipped_sum.accumulate_whole(piece)
                    else:
                        clipped_sum.accumulate(piece, clip)
            for client in clients:
                client.step()
        return [protected_as_a_whole(client.change(), inputs) for client, inputs in zip(clients, cohort, strict=True)]

    def _pieces(self, batches: Sequence[Batch]) -> list[Batch]:
        """With an axis of clients in front. Blank records fill each client's batch up."""
        size = -(-max(batch.size for batch in batches) // self._piece) * self._piece
        by_client = (with_blanks(batch, size - batch.size).split(self._piece) for batch in batches)
        return [Batch(*map(torch.stack, zip(*pieces, strict=True))) for pieces in zip(*by_client, strict=True)]
