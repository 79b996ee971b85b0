"""One participation of one client: noisy SGD from the meta-model to an update."""

from collections.abc import Callable

import torch
from torch import Tensor

from fedmeta.data.records import Records
from fedmeta.models.task import Task, seeded_model
from fedmeta.privacy.mechanisms import Allowance, SampledGaussian, Sampling
from fedmeta.privacy.randomness import Stream
from fedmeta.training.batches import draw_windows, records_per_piece
from fedmeta.training.flat import FlatModel
from fedmeta.training.gradients.choice import GradientPath, choose_clipped_sum
from fedmeta.training.settings import TrainingSettings


class Trainer:
    """Keeps one warm model for a plan. Nothing of a client outlives its call to `update`."""

    def __init__(self, task: Task, settings: TrainingSettings, gradients: GradientPath = "fast") -> None:
        self._task, self._settings = task, settings
        self.model = FlatModel(seeded_model(task, seed=0))
        self._clipped_sum = choose_clipped_sum(self.model, task, gradients)

    def update(
        self, start: Tensor, records: Records, allowance: Allowance, stream_for: Callable[[str], Stream]
    ) -> Tensor:
        """The flat change from `start`, with all the protection that the allowance holds."""
        model, settings = self.model, self._settings
        sampling, noise = stream_for("sampling"), stream_for("task-global noise")
        model.weights.copy_(start)
        optimizer = torch.optim.SGD(model.parameters, lr=settings.learning_rate)
        average = torch.zeros_like(start) if settings.release == "average" else None
        for _ in range(allowance.steps):
            self._sum_gradients(records, allowance.batches, sampling)
            allowance.batches.release(model.gradient, noise)
            optimizer.step()
            if average is not None:
                average.add_(model.weights - start, alpha=1 / allowance.steps)
        update = model.weights - start if average is None else average
        if allowance.local is not None:
            allowance.local.release(update, stream_for("local noise"))
        return update

    def _sum_gradients(self, records: Records, batches: Sampling, stream: Stream) -> None:
        self.model.zero_gradient()
        slots = self._settings.windows
        batch = draw_windows(records, batches.draw(len(records), stream), slots, stream)
        for piece in batch.split(records_per_piece(self._task, slots)):
            if isinstance(batches, SampledGaussian):
                self._clipped_sum.accumulate(piece, batches.clip)
            else:
                self._task.losses(self.model.module, piece).sum().backward()
