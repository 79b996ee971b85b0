"""Runs an optimizer, built in or plugged in, for one participation."""

import inspect
from copy import deepcopy

from torch.optim import Optimizer

from fedmeta.training.flat import FlatModel
from fedmeta.training.plugins.finding import Plugin, PluginError, blaming
from fedmeta.training.settings import TrainingSettings


class ClientOptimizer:
    """Made afresh for each participation, and called only once the gradient is privatised."""

    def __init__(self, factory: Plugin, settings: TrainingSettings, model: FlatModel, noise_deviation: float) -> None:
        self._model, self._description = model, f"optimizer {settings.optimizer!r}"
        with blaming(self._description):
            asked = {"noise_deviation": noise_deviation} if _asks_for_noise(factory) else {}
            options = deepcopy(settings.optimizer_options)
            self._optimizer = factory(list(model.parameters), lr=settings.learning_rate, **asked, **options)
        if not isinstance(self._optimizer, Optimizer):
            raise PluginError(f"the {self._description} is not a torch.optim.Optimizer")

    def step(self) -> None:
        with blaming(self._description):
            self._optimizer.step()
            self._model.reattach()


def _asks_for_noise(factory: Plugin) -> bool:
    return "noise_deviation" in inspect.signature(factory).parameters
