"""The model that the public text alone gives: a warm start, and the baseline that private training must beat."""

from typing import Any

from numpy.typing import NDArray
from torch import Tensor

from fedmeta.evaluation.cache import BaselineCache
from fedmeta.evaluation.fitting import Recipe, fit_from_scratch
from fedmeta.models.language import LanguageTask
from fedmeta.models.task import seeded_model
from fedmeta.training.flat import FlatModel
from fedmeta.training.threads import one_thread

# Chosen on the validation clients of four corpora. `alone` does worse with the decay and the mean.
_RECIPE = Recipe(
    learning_rate=0.01,
    batch_size=64,
    checked_share=0.1,
    least_steps_per_lap=20,
    patience=2,
    decay_laps=6,
    averages=True,
    closing_laps=2,
)


def public_weights(task: LanguageTask, windows: NDArray[Any]) -> Tensor:
    """The same in every run, whatever its seed."""
    cache = BaselineCache(task, windows)
    if (weights := cache.weights()) is None:
        model = FlatModel(seeded_model(task, seed=0))
        with one_thread():
            fit_from_scratch(task, model, windows, _RECIPE)
        cache.keep_weights(weights := model.weights)
    return weights
