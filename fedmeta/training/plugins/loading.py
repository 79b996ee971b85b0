"""Finds a scenario's plug-ins and tries them, so that a broken one is refused before any budget is spent."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from fedmeta.errors import InputError
from fedmeta.models.settings import BUILT_IN_MODELS, PRETRAINED
from fedmeta.plugin_names import PluginError
from fedmeta.tasks.task import seeded_torch
from fedmeta.training.flat import FlatModel
from fedmeta.training.plugins.clipping import ClippingRule
from fedmeta.training.plugins.finding import Plugin, Plugins
from fedmeta.training.plugins.optimizer import ClientOptimizer
from fedmeta.training.settings import TrainingSettings


def load_plugins(
    settings: TrainingSettings, folder: str | None, model: str = "lstm", task: str | None = None
) -> Plugins:
    plugins = Plugins.beside(folder, settings.optimizer, settings.clipping, model, task)
    with as_bad_input():
        if twice := [name for name in plugins.allowed if ":" in name and plugins.allowed.count(name) > 1]:
            raise PluginError(f"two plug-ins are both named {twice[0]!r}; define one of them with `def` or `class`")
        if settings.clipping is not None:
            plugins.find("clipping rule", settings.clipping)
        if model not in (*BUILT_IN_MODELS, PRETRAINED):
            plugins.find("model", model)
        factory = plugins.optimizer(settings.optimizer)
        # Making any torch optimizer costs seconds of imports, which `plan` need not pay for the default.
        if not settings.is_plain_sgd:
            _try_out(factory, settings)
    return plugins


def try_clipping_rule(settings: TrainingSettings, plugins: Plugins, module: torch.nn.Module) -> None:
    if settings.clipping is not None:
        with as_bad_input():
            rule = plugins.find("clipping rule", settings.clipping)
            ClippingRule(settings.clipping, rule, settings.clipping_options).try_out(module)


@contextmanager
def as_bad_input() -> Iterator[None]:
    try:
        yield
    except PluginError as error:
        raise InputError(str(error)) from error


def _try_out(factory: Plugin, settings: TrainingSettings) -> None:
    """A worker serves many clients, so state in a global or a class attribute would pass from one to the next."""

    def participate() -> bytes:
        with seeded_torch(0):
            model = FlatModel(torch.nn.Linear(3, 2))
            optimizer = ClientOptimizer(factory, settings, model, noise_deviation=0.1)
            for _ in range(2):
                model.gradient.normal_()
                optimizer.step()
            return model.weights.numpy().tobytes()

    if participate() != participate():
        raise PluginError(
            f"the optimizer {settings.optimizer!r} keeps state outside its instance, which would pass between "
            "clients, or draws from another generator than torch's own"
        )
