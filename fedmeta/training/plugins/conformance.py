"""A check for authors of optimizers to call from their own tests."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from fedmeta.plugin_names import PluginError
from fedmeta.tasks.task import seeded_torch
from fedmeta.training.flat import FlatModel
from fedmeta.training.plugins.finding import Plugin
from fedmeta.training.plugins.loading import load_plugins
from fedmeta.training.plugins.optimizer import ClientOptimizer
from fedmeta.training.settings import TrainingSettings

_STEPS = 200
_NOISE = 0.05


def check_optimizer(optimizer: str | Plugin, *, learning_rate: float = 0.02, **options: Any) -> None:
    """Raise a `FedmetaError` that says why, unless the optimizer behaves as a client needs it to.

    It is made and stepped as in a client, on a noisy quadratic. It must lower the loss, stay finite on
    gradients that are all zero, and carry nothing over from one instance to the next.
    """
    table = {"optimizer": optimizer, "learning_rate": learning_rate, "optimizer_options": options}
    settings = TrainingSettings.model_validate(table)
    factory = load_plugins(settings, folder=None).optimizer(settings.optimizer)

    def descend(start: float, noise: float) -> Tensor:
        with seeded_torch(0):
            model = FlatModel(nn.Linear(4, 3))
            model.weights.fill_(start)
            stepper = ClientOptimizer(factory, settings, model, noise)
            for _ in range(_STEPS):
                model.zero_gradient()
                model.gradient.add_(model.weights).add_(torch.randn_like(model.weights), alpha=noise)
                stepper.step()
            return model.weights

    def require(holds: object, fault: str) -> None:
        if not holds:
            raise PluginError(f"the optimizer {settings.optimizer!r} {fault}")

    first = descend(1.0, _NOISE)
    require(first.norm() < 0.9 * math.sqrt(len(first)), f"does not lower a quadratic at rate {learning_rate}")
    require(descend(0.0, 0.0).isfinite().all(), "is not finite on a zero gradient, which an empty batch can give")
    require(
        torch.equal(first, descend(1.0, _NOISE)), "keeps state outside its instance, which would pass between clients"
    )
