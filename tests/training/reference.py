"""Tiny tasks, and gradients from a plain float64 loop over one record at a time."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from fedmeta.data.records import Records
from fedmeta.kernels.compiled import Halved
from fedmeta.kernels.devices import CPU
from fedmeta.kernels.portable import Kernels
from fedmeta.models.settings import ModelSettings
from fedmeta.tasks.next_word.task import NextWordTask
from fedmeta.tasks.task import Batch, seeded_model
from fedmeta.training.flat import FlatModel
from fedmeta.training.gradients.choice import choose_clipped_sum
from fedmeta.training.gradients.per_sample import LoopSum
from fedmeta.training.gradients.taped import TapedSum

PATHS = ["fast", "opacus"]
ALL_SUMS = [*PATHS, "taped", "portable", "loop"]
PORTABLE = Kernels(torch.device("cuda" if torch.cuda.is_available() else "cpu"))
PADDING = -1


def language_task(kind=NextWordTask, *, vocabulary=23, embedding=12, hidden=12, layers=1, window=4, unknown_id=None):
    model = ModelSettings(name="lstm", embedding=embedding, hidden=hidden, layers=layers, precision="float32")
    return kind(model=model, vocabulary=vocabulary, window=window, unknown_id=unknown_id)


@dataclass(frozen=True)
class ChosenGradients:
    """A window is a layer's input followed by the gradient that its output is to get."""

    build_model: Callable[[], nn.Module]
    inputs: int
    plugin = base = None

    def is_known_independent(self, model):
        return True

    def losses(self, model, batch):
        outputs = model(batch.windows[..., : self.inputs])
        return (outputs * batch.windows[..., self.inputs :] * batch.present[..., None]).sum((1, 2))

    def values_per_window(self):
        return self.inputs


def random_weights(task, scale=0.5, seed=0):
    size = sum(parameter.numel() for parameter in seeded_model(task, 0).parameters() if parameter.requires_grad)
    return scale * torch.randn(size, generator=torch.Generator().manual_seed(seed))


def random_batch(task, records, slots=1, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return full_batch(torch.randint(task.vocabulary, (records, slots, task.window + 1), generator=generator))


def full_batch(windows):
    windows = torch.as_tensor(windows)
    return Batch(windows, torch.ones(windows.shape[:2], dtype=torch.bool))


def select(batch, records):
    return Batch(batch.windows[records], batch.present[records])


def as_records(batch):
    return Records.from_counts(batch.windows[batch.present].numpy(), batch.present.sum(1).numpy().astype(np.int64))


def clipped_sum(task, weights, batch, clip, path):
    model = FlatModel(seeded_model(task, 0).to(PORTABLE.device if path == "portable" else "cpu"))
    summer = {
        "taped": lambda: TapedSum(model, task, CPU),
        "bfloat16": lambda: choose_clipped_sum(model, task, kernels=Halved()),
        "portable": lambda: choose_clipped_sum(model, task, kernels=PORTABLE),
        "loop": lambda: LoopSum(model, task),
    }.get(path, lambda: choose_clipped_sum(model, task, path))()
    model.weights.copy_(weights)
    summer.accumulate(batch, clip)
    return model.gradient.double().cpu()


def loop_gradients(task, weights, batch):
    """[records, parameters]: the gradient of each record's mean cross-entropy, with its padding cut off."""
    model = seeded_model(task, 0).double()
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    nn.utils.vector_to_parameters(weights.double(), parameters)
    gradients = torch.zeros(batch.size, len(weights), dtype=torch.float64)
    for gradient, windows, present in zip(gradients, *batch, strict=True):
        losses = []
        for window in windows[present]:
            tokens = window[window != PADDING].long()
            entropies = functional.cross_entropy(model(tokens[None, :-1])[0], tokens[1:], reduction="none")
            losses += [
                loss for loss, word in zip(entropies, tokens[1:].tolist(), strict=True) if word != task.unknown_id
            ]
        if losses:
            gradient += torch.cat(
                [
                    part.flatten()
                    for part in torch.autograd.grad(sum(losses) / len(losses), parameters, materialize_grads=True)
                ]
            )
    return gradients


def loop_sum(task, weights, batch, clip):
    gradients = loop_gradients(task, weights, batch)
    return (gradients * (clip / gradients.norm(dim=1, keepdim=True)).clamp(max=1)).sum(0)


def assert_same_vector(actual, expected, tolerance=2e-4):
    assert expected.norm() > 0
    assert (actual - expected).norm() <= tolerance * expected.norm()
