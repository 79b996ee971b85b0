"""Finds a scenario's plug-ins and tries them, so that a broken one is refused before any budget is spent."""

from pathlib import Path

import torch

from fedmeta.errors import InputError
from fedmeta.training.flat import FlatModel
from fedmeta.training.plugins.clipping import ClippingRule
from fedmeta.training.plugins.finding import Plugin, PluginError, Plugins
from fedmeta.training.plugins.optimizer import ClientOptimizer
from fedmeta.training.settings import TrainingSettings

# Of the language model and of a convex one. The data has yet to say which, so a client tries the rule again.
_LAYERS = (("embedding", "lstm", "output"), ("",))


def load_plugins(settings: TrainingSettings, folder: str | None) -> Plugins:
    names = tuple(name for name in (settings.optimizer, settings.clipping) if name is not None)
    plugins = Plugins(names, tuple(dict.fromkeys([folder or str(Path.cwd()), str(Path.cwd())])))
    try:
        if settings.clipping is not None:
            if settings.clipping == settings.optimizer and ":" in settings.clipping:
                raise PluginError(
                    f"the optimizer and the clipping rule are both named {settings.clipping!r}; "
                    "define one of them with `def` or `class`"
                )
            rule = plugins.clipping_rule(settings.clipping)
            ClippingRule(settings.clipping, rule, settings.clipping_options).try_out(*_LAYERS)
        factory = plugins.optimizer(settings.optimizer)
        # Making any torch optimizer costs seconds of imports, which `plan` need not pay for the default.
        if settings.optimizer != "sgd" or settings.optimizer_options:
            _try_out(factory, settings)
    except PluginError as error:
        raise InputError(str(error)) from error
    return plugins


def _try_out(factory: Plugin, settings: TrainingSettings) -> None:
    """A worker serves many clients, so state in a global or a class attribute would pass from one to the next."""

    def participate() -> bytes:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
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
