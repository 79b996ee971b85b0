"""All that training knows about a learning problem."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, Protocol

import torch
from torch import Tensor, nn


class Batch(NamedTuple):
    windows: Tensor
    """[records, slots, ...]: the windows drawn from each record."""
    present: Tensor
    """[records, slots]: False where a record had too few windows to fill the slot."""

    @property
    def size(self) -> int:
        return self.windows.shape[0]

    def split(self, records: int) -> list["Batch"]:
        if 0 < self.size <= records:
            return [self]
        starts = range(0, self.size, records)
        return [Batch(self.windows[i : i + records], self.present[i : i + records]) for i in starts]


class Task(Protocol):
    def build_model(self) -> nn.Module:
        """A new model, initialised from torch's global generator."""

    def losses(self, model: nn.Module, batch: Batch) -> Tensor:
        """One loss a record, which depends on that record alone. A blank record has a zero gradient.

        Every layer's input must have the records, or their slots in order, along its batch dimension.
        """

    def lookups(self, batch: Batch) -> dict[str, Tensor]:
        """For each embedding table, by parameter name, the rows that each record reads. -1 fills the rest."""

    def values_per_window(self) -> int:
        """About how many floats a window's largest activation holds, which sizes the pieces of a batch."""


@contextmanager
def seeded_torch(seed: int) -> Iterator[None]:
    """Seed torch's global generator, and afterwards leave it as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


def seeded_model(task: Task, seed: int) -> nn.Module:
    """Build the task's model repeatably.

    The seed sets only what is trained. Buffers and frozen parameters are never sent, so all builds must agree on them.
    """
    with seeded_torch(seed):
        module = task.build_model()
    if seed and (untrained := untrained_tensors(module)):
        for name, agreed in untrained_tensors(seeded_model(task, 0)).items():
            untrained[name].copy_(agreed)
    return module


def untrained_tensors(module: nn.Module) -> dict[str, Tensor]:
    frozen = {name: parameter for name, parameter in module.named_parameters() if not parameter.requires_grad}
    return {**frozen, **dict(module.named_buffers())}


def device_of(module: nn.Module) -> torch.device:
    return next(module.parameters()).device
