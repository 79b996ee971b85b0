"""The units of evaluation that a worker runs. Each takes and returns plain data."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedmeta.evaluation.fitting import Recipe, fit_from_scratch, personalize
from fedmeta.evaluation.holdout import ScoredClient
from fedmeta.evaluation.ngrams import Bigram, Unigram
from fedmeta.evaluation.public_model import public_weights
from fedmeta.evaluation.ridge import fit_ridge
from fedmeta.evaluation.scores import PooledScore, Score, score_client, score_model
from fedmeta.evaluation.settings import EvaluationSettings
from fedmeta.models.convex import ConvexTask
from fedmeta.models.language import LanguageTask
from fedmeta.models.task import Task, seeded_model
from fedmeta.training.flat import FlatModel

Scores = dict[str, PooledScore]
ClientScores = dict[str, dict[str, Score]]
"""By the model's name, and then by the client's id."""
Job = Callable[[], ClientScores]

_JOBS_PER_SCORE = 16
_ALONE = Recipe(learning_rate=0.01, batch_size=32, checked_share=0.15, least_steps_per_lap=6, patience=2)


def in_chunks(clients: Sequence[ScoredClient]) -> list[Sequence[ScoredClient]]:
    """One for each job. Their number is fixed, so that a score does not depend on the workers."""
    return [clients[i::_JOBS_PER_SCORE] for i in range(min(_JOBS_PER_SCORE, len(clients)))]


def score_meta_model(
    task: Task,
    clients: Sequence[ScoredClient],
    weights: NDArray[np.float32],
    settings: EvaluationSettings,
) -> ClientScores:
    model = FlatModel(seeded_model(task, seed=0))
    meta, personalized = {}, {}
    for client in clients:
        model.weights.numpy()[:] = weights
        meta[client.id] = score_client(task, model.module, client)
        personalize(task, model, client.earlier, settings)
        personalized[client.id] = score_client(task, model.module, client)
    return {"meta": meta, "personalized": personalized}


def score_ridge(task: ConvexTask, clients: Sequence[ScoredClient]) -> ClientScores:
    """Learning alone. The prior is given the true optimum's norm, which favours the baseline and needs no tuning."""
    model, scores = FlatModel(seeded_model(task, seed=0)), {}
    for client in clients:
        assert client.optimum is not None
        deviation = float(np.sqrt(np.square(client.optimum).mean()))
        model.weights.numpy()[:] = fit_ridge(task, client.earlier, deviation) if len(client.earlier) else 0
        scores[client.id] = score_client(task, model.module, client)
    return {"alone": scores}


def score_alone(task: LanguageTask, clients: Sequence[ScoredClient]) -> ClientScores:
    scores = {}
    for client in clients:
        model = FlatModel(seeded_model(task, seed=0))
        fit_from_scratch(task, model, client.earlier, _ALONE)
        scores[client.id] = score_model(task, model.module, client.later)
    return {"alone": scores}


def score_public_only(
    task: LanguageTask, clients: Sequence[ScoredClient], public: NDArray[Any], settings: EvaluationSettings
) -> ClientScores:
    weights = public_weights(task, public).numpy()
    return {"public_only": score_meta_model(task, clients, weights, settings)["personalized"]}


def score_ngram(task: LanguageTask, clients: Sequence[ScoredClient], public: NDArray[Any], name: str) -> ClientScores:
    model = {"unigram": Unigram, "bigram": Bigram}[name](task, public)
    return {name: {client.id: score_model(task, model, client.later) for client in clients}}
