"""Finds a scenario's plug-ins and tries them, so that a broken one is refused before any budget is spent."""

from pathlib import Path

import torch

from fedmeta.errors import InputError
from fedmeta.training.flat import FlatModel
from fedmeta.training.plugins.finding import PluginError, Plugins
from fedmeta.training.plugins.optimizer import ClientOptimizer
from fedmeta.training.settings import TrainingSettings


def load_plugins(settings: TrainingSettings, folder: str | None) -> Plugins:
    names = tuple(name for name in (settings.optimizer, settings.clipping) if name is not None)
    plugins = Plugins(names, tuple(dict.fromkeys([folder or str(Path.cwd()), str(Path.cwd())])))
    try:
        if settings.clipping is not None and not callable(plugins.clipping_rule(settings.clipping)):
            raise PluginError(f"the clipping rule {settings.clipping!r} is not a function")
        factory = plugins.optimizer(settings.optimizer)
        # Making any torch optimizer costs seconds of imports, which `plan` need not pay for the default.
        if settings.optimizer != "sgd" or settings.optimizer_options:
            with torch.random.fork_rng(devices=[]):
                model = FlatModel(torch.nn.Linear(3, 2))
                model.gradient.fill_(0.1)
                ClientOptimizer(factory, settings, model, noise_deviation=0.1).step()
    except PluginError as error:
        raise InputError(str(error)) from error
    return plugins
