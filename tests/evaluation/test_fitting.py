from dataclasses import replace

import numpy as np
import pytest
import torch

from fedmeta.evaluation.fitting import Recipe, fit_from_scratch
from fedmeta.runs.preparation import prepare
from fedmeta.tasks.task import ScoredClient, seeded_model
from fedmeta.training.flat import FlatModel
from tests.support import tiny

ONE_LAP = Recipe(learning_rate=0.05, batch_size=8, checked_share=0.2, least_steps_per_lap=40, patience=0)
EARLY, LATE = [[3, 4, 5]] * 32, [[6, 7, 8]] * 8
UNSEEN_WORD = 9


@pytest.fixture(scope="module")
def task():
    return prepare(tiny()).plan.task


def fitted(task, **changes):
    model = FlatModel(seeded_model(task, seed=0))
    fit_from_scratch(task, model, np.array(EARLY + LATE, dtype=np.int32), replace(ONE_LAP, **changes))
    return model.module


@pytest.mark.parametrize("averages", [False, True])
def test_a_weight_without_a_gradient_only_decays_and_is_averaged(task, averages):
    latest = mean = 1
    for _ in range(40):
        latest *= 1 - 1 / (2 * 40)
        mean += (latest - mean) / 40
    start = seeded_model(task, seed=0).embedding.weight[UNSEEN_WORD]
    end = fitted(task, decay_laps=2, averages=averages).embedding.weight[UNSEEN_WORD]
    torch.testing.assert_close(end, start * (mean if averages else latest), atol=0, rtol=1e-4)


def test_only_the_closing_laps_learn_the_checked_windows(task):
    late = np.array(LATE, dtype=np.int32)
    assert task.score(fitted(task), ScoredClient(late, late))["first_guesses"] == 0
    assert task.score(fitted(task, closing_laps=2), ScoredClient(late, late))["first_guesses"] == 16
