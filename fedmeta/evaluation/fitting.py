"""Training without noise, on data that stays where it is: personalisation, and the trained baselines."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from fedmeta.evaluation.scores import score_model
from fedmeta.evaluation.settings import EvaluationSettings
from fedmeta.models.language import LanguageTask
from fedmeta.models.task import Batch, Task
from fedmeta.training.flat import FlatModel


def personalise(task: Task, model: FlatModel, windows: NDArray[Any], settings: EvaluationSettings) -> None:
    """Adapt the model in place with plain SGD."""
    steps = max(settings.steps, round(settings.passes * len(windows) / settings.batch_size))
    for batch in islice(_endless_batches(windows, settings.batch_size), steps):
        _compute_gradient(task, model, batch)
        model.weights.sub_(model.gradient, alpha=settings.learning_rate)


@dataclass(frozen=True)
class Recipe:
    """Adam, stopped when the model no longer improves on the last of the windows."""

    learning_rate: float
    batch_size: int
    checked_share: float
    least_steps_per_check: int
    patience: int


_MOST_CHECKS = 100
_MOST_CHECKED_WINDOWS = 4000


def fit_from_scratch(task: LanguageTask, model: FlatModel, windows: NDArray[Any], recipe: Recipe) -> None:
    """Train the model in place, and leave it at its best check."""
    cut = len(windows) - min(int(len(windows) * recipe.checked_share), _MOST_CHECKED_WINDOWS)
    trained, checked = windows[:cut], windows[cut:] if cut < len(windows) else windows
    batches = _endless_batches(trained, recipe.batch_size)
    optimizer = torch.optim.Adam(model.parameters, lr=recipe.learning_rate, fused=True)
    best_weights, most_hits, least_entropy, stale = model.weights.clone(), -1, np.inf, 0
    for _ in range(_MOST_CHECKS):
        for batch in islice(batches, max(recipe.least_steps_per_check, cut // recipe.batch_size)):
            _compute_gradient(task, model, batch)
            optimizer.step()
        score = score_model(task, model.module, checked)
        # Accuracy goes on rising well after the perplexity has turned, so either counts as progress.
        hits = score.first_guesses + score.first_three_guesses
        stale = 0 if hits > most_hits or score.entropy < least_entropy else stale + 1
        if hits >= most_hits:
            best_weights.copy_(model.weights)
        most_hits, least_entropy = max(most_hits, hits), min(least_entropy, score.entropy)
        if stale == recipe.patience:
            break
    model.weights.copy_(best_weights)


def _compute_gradient(task: Task, model: FlatModel, batch: Batch) -> None:
    model.zero_gradient()
    task.losses(model.module, batch).mean().backward()


def _endless_batches(windows: NDArray[Any], batch_size: int) -> Iterator[Batch]:
    """Shuffled passes, each window a record of its own. The order is fixed, so that scores repeat."""
    random = np.random.default_rng(0)
    while len(windows):
        for rows in np.array_split(random.permutation(len(windows)), -(-len(windows) // batch_size)):
            yield Batch(torch.from_numpy(windows[rows])[:, None], torch.ones(len(rows), 1, dtype=torch.bool))
